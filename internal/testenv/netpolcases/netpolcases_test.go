package netpolcases_test

import (
	"testing"

	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/testenv/netpolcases"
)

func TestEvaluatorAgreesWithEveryVerdict(t *testing.T) {
	agree(t, netpolcases.Load(t), 111_036)
}

func TestEvaluatorAgreesWithEveryDualStackVerdict(t *testing.T) {
	agree(t, netpolcases.LoadDualStack(t), 43_200)
}

func TestEvaluatorAgreesWithEveryVerdictOfTheTiers(t *testing.T) {
	agree(t, netpolcases.LoadTiers(t), 72_000)
}

func TestEvaluatorAgreesWithEveryVerdictOfTheAnalyzer(t *testing.T) {
	agree(t, netpolcases.LoadAnalyzer(t), 46_456)
	agree(t, netpolcases.LoadAnalyzerAdmin(t), 3_440)
}

func agree(t *testing.T, scenes []netpolcases.Scene, published int) {
	t.Helper()
	judged := 0
	for _, scene := range scenes {
		model := policy.NewModel(scene.Objects...)
		for _, v := range scene.Verdicts {
			egress := model.Evaluate(v.From, policy.Egress, policy.Query{Peer: v.To.Address(v.Family), Protocol: v.Protocol, Port: v.Port})
			ingress := model.Evaluate(v.To, policy.Ingress, policy.Query{Peer: v.From.Address(v.Family), Protocol: v.Protocol, Port: v.Port})
			if allowed := egress.Allowed() && ingress.Allowed(); allowed != v.Allowed {
				t.Errorf("%s: %s: allowed is %t, want %t", scene.Name, v, allowed, v.Allowed)
				break
			}
			judged++
		}
	}
	if judged != published {
		t.Errorf("%d verdicts agree, want %d", judged, published)
	}
}
