package event

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
)

// documented returns the rows of the table under a heading of the manual, each
// without its last cell.
func documented(t *testing.T, heading string) []string {
	t.Helper()
	page, err := os.ReadFile("../../docs/reference/events.md")
	if err != nil {
		t.Fatal(err)
	}
	_, section, _ := strings.Cut(string(page), "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	_, body, _ := strings.Cut(section, "--- |\n")
	var rows []string
	for _, match := range regexp.MustCompile(`(?m)^\| (.+) \| [^|]+ \|$`).FindAllStringSubmatch(body, -1) {
		rows = append(rows, match[1])
	}
	return rows
}

func TestReasonsAreThoseOfTheManual(t *testing.T) {
	var rows []string
	for r := range Reasons() {
		rows = append(rows, fmt.Sprintf("%d | %s | `%s`", r.Number, r.Label, r.Name))
		if r.Kind == 0 || r.Kind.Drops() && r.Cause == 0 {
			t.Errorf("%s needs a kind, and a cause if it drops", r.Name)
		}
	}
	if manual := documented(t, "Reasons"); !slices.Equal(rows, manual) {
		t.Errorf("the table has  %q\nthe manual has %q", rows, manual)
	}
}

func TestCausesAreThoseOfTheAPIAndTheManual(t *testing.T) {
	if len(causes) != len(nodev1.EventCause_name) {
		t.Errorf("the table has %d causes, and the API %d", len(causes), len(nodev1.EventCause_name))
	}
	var rows []string
	for c := nodev1.EventCause(1); int(c) < len(causes); c++ {
		rows = append(rows, "`"+CauseName(c)+"`")
		if c.String() != "EVENT_CAUSE_"+strings.ToUpper(CauseName(c)) {
			t.Errorf("%v is named %q", c, CauseName(c))
		}
	}
	if manual := documented(t, "Causes"); !slices.Equal(rows, manual) {
		t.Errorf("the table has  %q\nthe manual has %q", rows, manual)
	}
}

// The lines have no cause, as those of an agent that predates the field.
func TestOldFlowLogGetsCauses(t *testing.T) {
	const drop, pass, sg = `"verdict":"drop",`, `"verdict":"pass",`, `"policy":"SecurityGroup/db",`
	for fields, want := range map[string]string{
		drop + sg + `"reason":301,"rule":"100","tcp_flags":"ACK"`:                                "rule",
		drop + sg + `"reason":303,"tcp_flags":"SYN"`:                                             "no_rule",
		drop + sg + `"reason":303,"tcp_flags":"PSH,ACK"`:                                         "mid_stream",
		drop + sg + `"reason":703,"tcp_flags":"ACK"`:                                             "no_rule",
		`"verdict":"audit",` + sg + `"reason":303,"tcp_flags":"ACK"`:                             "no_rule",
		drop + sg + `"reason":303,"note":"SecurityGroup db does not exist"`:                      "fails_closed",
		drop + sg + `"reason":304,"note":"SecurityGroup db does not exist"`:                      "no_ports",
		drop + sg + `"reason":711,"note":"the Service has no ready backend for this port"`:       "no_backends",
		pass + sg + `"reason":701,"note":"the Pod's own node is always admitted"`:                "own_node",
		drop + `"reason":303,"note":"decided by rules that changed while the agent was away"`:    "rules_gone",
		drop + `"reason":703,"policy":"Service/shop/db"`:                                         "undeclared_port",
		pass + sg + `"reason":302`:                                                               "unrestricted",
		pass + `"reason":701`:                                                                    "",
		pass + `"reason":700`:                                                                    "",
		drop + sg + `"reason":303,"cause":"no_backends","note":"a newer agent words it its way"`: "no_backends",
	} {
		line := `{"time":"2026-03-01T12:00:05Z","hook":"pod_ingress","proto":"tcp","saddr":"10.0.1.5",` + fields + "}"
		var got []string
		_, err := ReadLog(strings.NewReader(line), func(_ string, e *nodev1.Event) { got = append(got, CauseName(e.Cause)) })
		if err != nil || !slices.Equal(got, []string{want}) {
			t.Errorf("%s: got %q and %v, want %q", fields, got, err, want)
		}
	}
}

func TestReplyIsExplainedByTheRulesThatJudgedItsFlow(t *testing.T) {
	for _, test := range []struct {
		hook               nodev1.Hook
		reason             uint32
		policy, rule, want string
	}{
		{nodev1.Hook_HOOK_POD_EGRESS, 711, "NetworkPolicy/shop/db", "", "no ingress rule of NetworkPolicy shop/db matches"},
		{nodev1.Hook_HOOK_POD_INGRESS, 303, "SecurityGroup/web", "", "no egress rule of SecurityGroup web matches"},
		{nodev1.Hook_HOOK_POD_EGRESS, 301, "NetworkACL/db", "100", "ingress rule 100 of NetworkACL db denies it"},
		{nodev1.Hook_HOOK_POD_INGRESS, 713, "", "", "the Service at 10.0.2.7 does not declare tcp/5432"},
	} {
		e := &nodev1.Event{
			Hook: test.hook, Reason: test.reason, Policy: test.policy, Rule: test.rule,
			Verdict: nodev1.Verdict_VERDICT_AUDIT, Direction: nodev1.Direction_DIRECTION_REPLY,
			Proto: 6, TcpFlags: ACK, Saddr: []byte{10, 0, 2, 7}, Sport: 5432, Daddr: []byte{10, 0, 1, 5}, Dport: 40000,
		}
		if got := Clause(e); !strings.HasSuffix(got, test.want) {
			t.Errorf("got %q, want %q", got, test.want)
		}
		if notes := strings.Join(Notes(e), " "); strings.Contains(notes, "other egress") || strings.Contains(notes, "conntrack knew no flow") {
			t.Errorf("%s: the notes mislead: %s", test.want, notes)
		}
	}
}

func TestAuditedSourceCheckSaysHowToAllowTheAddress(t *testing.T) {
	e := &nodev1.Event{
		Reason: 712, Verdict: nodev1.Verdict_VERDICT_AUDIT, Hook: nodev1.Hook_HOOK_POD_EGRESS, EtherType: 0x0800,
		Saddr: []byte{10, 0, 0, 9}, Daddr: []byte{10, 0, 0, 2},
	}
	if notes := strings.Join(Notes(e), " "); !strings.Contains(notes, "--router-namespaces") {
		t.Errorf("the notes are %q", notes)
	}
}

func TestDenialByATierSaysWhoCanLiftIt(t *testing.T) {
	for _, c := range []struct {
		reason uint32
		cause  nodev1.EventCause
		want   string
	}{
		{731, byRule, "No NetworkPolicy can allow this"},
		{734, byRule, "selects the Pod for ingress"},
		{734, peerAwaited, "node-addresses"},
		{731, nodev1.EventCause_EVENT_CAUSE_FAILS_CLOSED, "fails closed"},
	} {
		e := &nodev1.Event{Hook: nodev1.Hook_HOOK_POD_INGRESS, Verdict: nodev1.Verdict_VERDICT_DROP, Reason: c.reason, Cause: c.cause, Policy: "ClusterNetworkPolicy/guard"}
		notes := strings.Join(Notes(e), " ")
		if !strings.Contains(notes, c.want) || strings.Contains(notes, "NetworkPolicy can") != (c.cause == byRule) {
			t.Errorf("%d with %v: the notes are %q, want %q, and advice on policy only for a rule", c.reason, c.cause, notes, c.want)
		}
	}
}
