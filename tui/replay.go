package tui

import (
	"errors"

	"github.com/juneau-top/juneau-top/internal/client/recording"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

// Replay returns the Source of a recording. The caption says what it is, in a
// few words that stay on the screen.
func Replay(player *recording.Player, caption string) Source { return replay{player, caption} }

type replay struct {
	*recording.Player
	caption string
}

var _ view.Player = replay{}

func (r replay) Caption() string { return r.caption }

func (r replay) Flaw() string {
	switch flaw := r.Player.Flaw(); {
	case flaw == nil:
		return ""
	case errors.Is(flaw, recording.ErrCut):
		return "Cut off: ends early"
	}
	return "Damaged: ends early"
}

func (r replay) Only(nodes ...string) (Source, error) {
	player, err := r.Player.Only(nodes...)
	if err != nil {
		return nil, err
	}
	return replay{player, r.caption}, nil
}
