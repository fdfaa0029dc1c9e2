package bpf

import (
	"errors"
	"testing"

	"github.com/cilium/ebpf"

	"github.com/juneau-top/juneau-top/internal/testenv/kerneltest"
)

func TestWatcherVerifiesWithinTheBudget(t *testing.T) {
	kerneltest.Require(t)
	d, err := Load(Options{ConntrackEntries: 64})
	if err != nil {
		t.Fatal(err)
	}
	defer d.Close()
	w, err := d.LoadWatcher()
	if err != nil {
		t.Fatalf("%+v", err)
	}
	defer w.Close()
	if err := errors.Join(w.Attach(), w.Flush()); err != nil {
		t.Fatalf("%+v", err)
	}
	for _, program := range []*ebpf.Program{w.parts.Drops, w.parts.Flush} {
		info, err := program.Info()
		if err != nil {
			t.Fatal(err)
		}
		n, _ := info.VerifiedInstructions()
		t.Logf("%s takes %d instructions", info.Name, n)
		if n == 0 || n > InstructionBudget {
			t.Errorf("%s is not within %d", info.Name, InstructionBudget)
		}
	}
}
