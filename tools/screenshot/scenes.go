package main

import (
	"context"
	"strings"
	"time"

	"github.com/juneau-top/juneau-top/internal/testenv/tmux"
)

const columns = 124

// scenes are played in order, in one console.
var scenes = []scene{
	{"top", 30, []step{{see: []string{"2/2 nodes", "shop/"}}, {linger: 42 * time.Second, see: []string{"[1 Top]", "shop/db"}}}},
	{"events", 30, []step{{press: "2", see: []string{"[2 Events]", "worker-1"}}, {press: "d", linger: 3 * time.Second, see: []string{"drop"}}}},
	{"details", 32, []step{
		{press: "/src_pod=shop/batch Space dst_pod=shop/db Space verdict=drop Enter", linger: time.Second, see: []string{"shop/batch…shop/db…db-sg"}},
		{press: "Enter", see: []string{"Closest is rule 0", "None of the edits", "Conntrack"}},
	}},
	{"trace", 19, []step{
		{press: "3", see: []string{"Pick the source", "shop/batch"}},
		{press: "shop/batch Enter shop/db Enter 5432 Enter", see: []string{"shop/batch → shop/db tcp/5432", "p probe"}},
		{press: "p", see: []string{"dropped…probe", "sg drop", "Dropped at pod_ingress", "Closest"}},
	}},
	{"conntrack", 26, []step{
		{press: "4", see: []string{"[4 Conntrack]", "established"}},
		{press: "/ns=shop Space state=established Enter", linger: time.Second, see: []string{"shop/api → shop/db"}},
	}},
	{"fragments", 21, []step{{press: "5", linger: time.Second, see: []string{"[5 Fragments]", "shop/db"}}}},
	{"epochs", 21, []step{{press: "6", linger: time.Second, see: []string{"[6 Epochs]", "api-sg"}}}},
	{"policy", 28, []step{{press: "7", see: []string{"[7 Policy]", "db-sg"}}, {press: "jjjjj", see: []string{"Rules of shop/db"}}}},
	{"matrix", 27, []step{
		{press: "8", see: []string{"[8 Matrix]", "shop/db"}},
		{press: "p 9090 Enter", see: []string{"[tcp/9090]"}},
		{press: "j l", see: []string{"ops/dns → ops/metrics…denied"}},
		{press: "w Space", see: []string{"nothing is applied", "allowed in the what-if"}},
	}},
	{"maps", 37, []step{{press: "9", linger: time.Second, see: []string{"[9 Maps]", "policy_ct_map"}}}},
	{"flows", 30, []step{{press: "0", linger: 12 * time.Second, see: []string{"[0 Flows]", "with failures", "storefront-checkout-api"}}}},
	{"flow-map", 24, []step{
		{press: "/dst_workload=storefront-checkout-api Enter", linger: time.Second, see: []string{"▸…storefront-checkout-api"}},
		{press: "m", linger: time.Second, see: []string{"Map…storefront-checkout-api", "caller…callee"}},
	}},
	{"history", 30, []step{{press: "1 T 3m Enter", linger: time.Second, see: []string{"PAST", "Covers", "Dropped", "Top Pods", "shop/db"}}}},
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
