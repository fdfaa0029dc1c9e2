//go:build linux

package node_test

import (
	"math/rand/v2"
	"reflect"
	"testing"

	"github.com/juneau-top/juneau-top/internal/policy/wire"
)

func TestObjectsCrossTheAPIUnchanged(t *testing.T) {
	for seed := range uint64(20) {
		for _, want := range newScene(rand.New(rand.NewPCG(seed, 0))).objects {
			if got := wire.Decode(wire.Encode(want)); !reflect.DeepEqual(got, want) {
				t.Fatalf("got  %+v\nwant %+v", got, want)
			}
		}
	}
}
