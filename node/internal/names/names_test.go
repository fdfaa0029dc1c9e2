package names

import (
	"testing"
	"time"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/node/internal/compile"
)

func TestDecisionOutsideTheRulesHasItsCause(t *testing.T) {
	const sound, faulty, service, forgotten = 1, 2, 3, 4
	d := New(nil)
	d.NoteLayer(&compile.Layer{ID: sound}, time.Now())
	d.NoteLayer(&compile.Layer{ID: faulty, Fault: "SecurityGroup db does not exist"}, time.Now())
	d.SetService(service, "Service/shop/db", "")
	for want, rule := range map[string]struct {
		set   uint64
		index uint16
	}{
		"":                {sound, bpf.NoRule},
		"own_node":        {sound, bpf.RuleOwnNode},
		"no_backends":     {sound, bpf.RuleNoBackends},
		"fails_closed":    {faulty, bpf.NoRule},
		"undeclared_port": {service, bpf.NoRule},
		"rules_gone":      {forgotten, 0},
	} {
		if got := event.CauseName(d.Rule(rule.set, rule.index).Cause); got != want {
			t.Errorf("%+v has the cause %q, want %q", rule, got, want)
		}
	}
}
