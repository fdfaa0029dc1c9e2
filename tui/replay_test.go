package tui

import (
	"strings"
	"testing"

	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/client/recording"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/lab/demo"
	"github.com/juneau-top/juneau-top/internal/policy"
)

func pausedPlayer(t *testing.T, file string) *recording.Player {
	t.Helper()
	player, err := recording.Open(t.Context(), strings.NewReader(file))
	if err != nil {
		t.Fatal(err)
	}
	player.SetPaused(true)
	player.Seek(0)
	return player
}

func TestReplaySaysWhereItIsAndTakesItsKeys(t *testing.T) {
	c := open(t, Replay(pausedPlayer(t, demo.Recording), "the demo"), Options{})
	c.sees("‖ recording 0:00/0:30", "the demo, at")
	c.lacks("● live")
	c.press("]", "]", "[", "+")
	c.sees("‖ recording 0:05/0:30 ×2")
	c.press("+", "+", "+", "+", "+", "space")
	c.sees("■ recording 0:30/0:30 ×64")
}

func TestReplayOfACutFileSaysSo(t *testing.T) {
	open(t, Replay(pausedPlayer(t, demo.Recording[:len(demo.Recording)/2]), "half"), Options{}).sees("Cut off")
}

func TestReplayTracesARecordedPairAndSaysWhenOneIsNot(t *testing.T) {
	for from, want := range map[policy.PodName]string{"shop/batch": "vxlan_ingress", "shop/api": "Not traced in this recording"} {
		player := pausedPlayer(t, demo.Recording)
		selector := client.Selector{Flow: flow.Flow{From: flow.End{Pod: from}, To: flow.End{Pod: "shop/db", Port: 5432}, Protocol: policy.TCP}}
		c := open(t, Replay(player, "the demo"), Options{Trace: &selector})
		c.resize(200, 60)
		c.press("$")
		c.sees(want)
		c.lacks("p probe")
	}
}
