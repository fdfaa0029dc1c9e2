package demo

import (
	"bytes"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/juneau-top/juneau-top/internal/kube"
	"github.com/juneau-top/juneau-top/internal/lab"
	"github.com/juneau-top/juneau-top/internal/manifest"
)

//go:embed shop.yaml
var shop []byte

//go:embed storefront.yaml
var deployments []byte

// exportRule matches the rule of api-sg that the demo removes and restores.
var exportRule = regexp.MustCompile(`(?m)^.*# comes and goes\n`)

// The first change comes early, so that a short look at the demo includes one.
const (
	firstChange = 4 * time.Second
	closedFor   = 10 * time.Second
	openFor     = 25 * time.Second
)

// bundles returns the shop with and without its export rule.
func bundles() (open, closed *manifest.Bundle, err error) {
	all := slices.Concat(shop, []byte("---\n"), deployments)
	open, err = manifest.Load([]string{"-"}, bytes.NewReader(all))
	if err != nil {
		return nil, nil, err
	}
	closed, err = manifest.Load([]string{"-"}, bytes.NewReader(exportRule.ReplaceAll(all, nil)))
	return open, closed, err
}

// Run builds the shop in a temporary lab, starts its traffic and calls watch.
// It removes the lab once watch returns, which watch must do when its context ends.
func Run(ctx context.Context, name string, watch func(context.Context) error) (err error) {
	open, closed, err := bundles()
	if err != nil {
		return err
	}
	l, err := lab.Up(ctx, name, open, lab.Options{Temporary: true})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.Close()) }()

	model, err := l.Model(ctx)
	if err != nil {
		return err
	}
	if err := breakNode(ctx, l, model.Pods[collector]); err != nil {
		return err
	}
	pods, err := openPods(ctx, l, model)
	if err != nil {
		return err
	}
	defer pods.close()

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		if err := pods.serve(ctx, group); err != nil {
			return err
		}
		for _, f := range flows {
			group.Go(func() error { return f.run(ctx, pods, model) })
		}
		group.Go(func() error { return changeRules(ctx, l, open, closed) })
		defer stop()
		return watch(ctx)
	})
	return group.Wait()
}

// changeRules takes the export rule away and gives it back until ctx ends.
func changeRules(ctx context.Context, l *lab.Lab, open, closed *manifest.Bundle) error {
	phases := []struct {
		bundle *manifest.Bundle
		lasts  time.Duration
	}{{closed, closedFor}, {open, openFor}}

	for i, wait := 0, firstChange; kube.Pause(ctx, wait); i++ {
		phase := phases[i%len(phases)]
		wait = phase.lasts
		// Apply would restart an agent that the user killed to see what happens.
		stopped, err := l.StoppedAgents(ctx)
		if err == nil && len(stopped) == 0 {
			err = l.Apply(ctx, phase.bundle)
		}
		switch {
		case err == nil || ctx.Err() != nil:
		case errors.Is(err, lab.ErrNotFound):
			return fmt.Errorf("lab %s was removed while the demo ran", l.Name())
		default:
			return fmt.Errorf("change the demo's rules: %w", err)
		}
	}
	return nil
}
