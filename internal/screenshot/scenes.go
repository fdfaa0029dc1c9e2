package main

import (
	"context"
	"strings"
	"time"

	"github.com/juneau-top/juneau-top/internal/screenshot/tmux"
)

const columns = 120

// scenes are played in order, in one console.
var scenes = []scene{
	{"trace", 19, []step{
		{see: []string{"2/2 nodes"}},
		{press: "3", see: []string{"Pick the source", "shop/batch"}},
		{press: "/shop/batch Enter shop/db Enter 5432 Enter", see: []string{"shop/batch → shop/db tcp/5432", "p probe"}},
		{press: "p", see: []string{"drops/s", "dropped…probe", "sg drop", "Dropped at pod_ingress"}},
	}},
	{"conntrack", 26, []step{{press: "4", see: []string{"[4 Conntrack]", "established"}}}},
	{"fragments", 18, []step{{press: "5", see: []string{"[5 Fragments]", "shop/db"}}}},
	{"epochs", 18, []step{{press: "6", see: []string{"[6 Epochs]", "api-sg"}}}},
}

// scene leads to one picture.
type scene struct {
	name  string
	rows  int
	steps []step
}

// step presses keys, and waits for lines as tmux.Terminal.Await does.
type step struct {
	// press holds keys and text, apart by spaces.
	press string
	see   []string
	// linger lets graphs fill first.
	linger time.Duration
}

// play returns the screen that the last step waited for.
func (s scene) play(ctx context.Context, terminal *tmux.Terminal) (screen string, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if err := terminal.Resize(columns, s.rows); err != nil {
		return "", err
	}
	for _, step := range s.steps {
		if err := terminal.Press(strings.Fields(step.press)...); err != nil {
			return "", err
		}
		select {
		case <-time.After(step.linger):
		case <-ctx.Done():
		}
		if screen, err = terminal.Await(ctx, step.see...); err != nil {
			return "", err
		}
	}
	return screen, nil
}
