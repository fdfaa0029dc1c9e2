package frame

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/tui/internal/prompt"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

// everything is what the scope's prompt takes for no scope, as k9s does.
const everything = "all"

// rehostBeats is how often a console that covers only some nodes looks where the scope's Pods run now.
const rehostBeats = 60

// openScope asks for the namespace and the selector that every view is to show.
func (f *Frame) openScope() {
	names := []string{everything}
	complete := func(input string) (choices []prompt.Choice) {
		for _, name := range names {
			if strings.HasPrefix(name, input) {
				choices = append(choices, prompt.Choice{Label: name, Input: name})
			}
		}
		return choices
	}
	b := &bar{
		sign: "scope: ", hint: "a namespace, labels such as app=db, or both",
		prompt: prompt.New("", complete), accept: f.setScope, cancel: func() {},
	}
	f.bar = b
	source := view.Answering(f)
	f.Go(func(ctx context.Context) view.Apply {
		pods, _ := source.Pods(ctx) // There is then nothing to offer.
		var found []string
		for _, pod := range pods {
			found = append(found, policy.PodName(pod.GetName()).Namespace())
		}
		slices.Sort(found)
		return func() {
			names = append(names, slices.Compact(found)...)
			b.prompt.Set(b.prompt.Value())
		}
	})
}

// parseScope reads "[NAMESPACE] [SELECTOR]". Each may have its flag before it, which
// tells the namespace "all" from all namespaces, and the selector "canary" from a namespace.
func parseScope(input string) (*client.Scope, error) {
	words := strings.Fields(input)
	var namespace string
	switch i := slices.Index(words, "-n"); {
	case i >= 0 && i+1 < len(words):
		namespace = words[i+1]
		words = slices.Delete(words, i, i+2)
	case len(words) == 0 || words[0] == "-l" || strings.ContainsAny(words[0], "=!,(/."):
	case len(words) > 1 && (slices.Contains([]string{"in", "notin", "=", "==", "!="}, strings.Split(words[1], "(")[0])):
	case words[0] == everything:
		words = words[1:]
	default:
		namespace, words = words[0], words[1:]
	}
	return client.ParseScope(namespace, strings.TrimPrefix(strings.Join(words, " "), "-l "))
}

// setScope narrows every view, once the scope's Pods and their nodes are known.
func (f *Frame) setScope(input string) error {
	scope, err := parseScope(input)
	if err != nil {
		return err
	}
	source, ok := f.cluster.whole.(view.Scoper)
	if !ok {
		return errors.New("this source cannot be narrowed")
	}
	f.cluster.wanted = scope
	f.Go(func(ctx context.Context) view.Apply {
		scoped, hosts, err := narrow(ctx, source, scope)
		empty := err == nil && scope != nil && len(hosts) == 0 && !scope.HasExternals(ctx, scoped)
		return func() {
			switch {
			case f.cluster.wanted != scope:
			case err != nil:
				f.Fail(fmt.Errorf("the scope stays as it was: %w", err))
			default:
				f.rescope(scoped)
				if empty && !view.InPast(f) {
					f.Fail(fmt.Errorf("no Pod is in the scope %s yet", scope))
				}
			}
		}
	})
	return nil
}

// narrow returns a source for a scope, which covers the nodes of its Pods first.
func narrow(ctx context.Context, source view.Scoper, scope *client.Scope) (_ view.Source, hosts []string, err error) {
	scoped, err := source.Scoped(ctx, scope)
	if err != nil || scope == nil {
		return scoped, nil, err
	}
	if hosts, err = scoped.Hosts(ctx); err != nil {
		return nil, nil, err
	}
	if bounded, ok := scoped.(view.Bounded); ok {
		return bounded.Covering(hosts...), hosts, nil
	}
	return scoped, hosts, nil
}

// rescope starts every view afresh on a source, since each holds rows of the old scope. Filters stay.
func (f *Frame) rescope(source view.Source) {
	f.cluster.reset(source)
	f.renew(f.stack[0].tab, func(view.Tab) bool { return true })
}

// rehost covers the nodes that the scope's Pods have come to, where not all nodes are covered.
func (f *Frame) rehost() {
	source, ok := f.cluster.source.(view.Scoper)
	if !ok || source.Scope() == nil || !f.cluster.bounded || len(f.cluster.picked) > 0 {
		return
	}
	f.Go(func(ctx context.Context) view.Apply {
		hosts, _ := source.Hosts(ctx) // The covered nodes then stay.
		return func() {
			// With more hosts than room, a change would only swap one for another. A file being written goes on.
			before := f.Source().Nodes()
			if view.Scope(f) == source.Scope() && len(hosts) <= len(before) && f.saving == 0 {
				if f.Cover(hosts); !slices.Equal(before, f.Source().Nodes()) {
					f.Refresh()
				}
			}
		}
	})
}
