package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/testenv/bench"
)

const peers = "testdata/peers.yaml"

func TestAnswersNameExternalsAndCiteStatements(t *testing.T) {
	const toRedis = " cache/redis --port 6379"
	for line, want := range map[string][]string{
		"explain external/legacy/billing" + toRedis: {"AccessControlPolicy redis: statement 1", "only the Pod's side is judged", "\nALLOWED"},
		"explain 10.8.0.2" + toRedis:                {"remote/east/shop/search → cache/redis", "statement 0", "\nALLOWED"},
		"explain legacy/mail" + toRedis:             {"closest: statement 1 allows", "external/legacy/mail has appid=7\n", "DROPPED by AccessControlPolicy redis at"},
		"explain remote/east/shop/billing" + toRedis: {
			"closest: statement 1 allows", "billing is in another cluster, so a selector must ask for juneau.loutres.me/cluster=east", "DROPPED",
		},
		"explain external/twin-a -n legacy" + toRedis:     {"external/legacy/twin-a, 192.0.2.20 grants nothing: it is also claimed by ExternalWorkload legacy/twin-b", "DROPPED"},
		"explain appid=888" + toRedis:                     {"appid=888 (2 ExternalWorkloads)", "1 of 2 pairs allowed"},
		"explain legacy/mail cache/redis --port 9121":     {"AccessControlPolicy tools: statement 0", "\nALLOWED"},
		"explain legacy/mail cache/redis --port 9122":     {"AccessControlPolicy redis: no rule matches", "closest: tools statement 0 allows"},
		"explain legacy/mail shop/web --port 1":           {"an allow-list closes nothing", "\nALLOWED"},
		"explain shop/web external/legacy/mail --port 25": {"external/legacy/mail has smtp at 2525", "DROPPED"},
		"describe pod cache/redis": {
			"ingress is restricted by AccessControlPolicy redis\n", "[tcp/6379]}\n└─ AccessControlPolicy tools\n      is an allow-list",
		},
	} {
		r := runLine(t.Context(), line+" -f "+peers, nil)
		for _, part := range want {
			r.want(t, exitDone, part, "")
		}
	}
	runLine(t.Context(), "explain external/legacy/thief"+toRedis+" -f "+peers, nil).want(t, exitFailed, "", "10.0.1.11, which belongs to shop/web")
	runLine(t.Context(), "explain remote/east/shop/serch"+toRedis+" -f "+peers, nil).want(t, exitFailed, "", "did you mean remote/east/shop/search?")
}

// machines writes ExternalWorkloads at consecutive addresses. Their application is one of 4,000.
func machines(count int) string {
	var b strings.Builder
	for i := range count {
		fmt.Fprintf(&b, "---\n{apiVersion: juneau.loutres.me/v1alpha1, kind: ExternalWorkload, metadata: {name: vm-%d, namespace: fleet, labels: {appid: a%d, host: vm-%[1]d}}, "+
			"spec: {addresses: [100.64.%[3]d.%d]}}\n", i, i%4000, i/256, i%256)
	}
	return b.String()
}

func allowList(name, subject, resource, action string) string {
	return fmt.Sprintf("{apiVersion: juneau.loutres.me/v1alpha1, kind: AccessControlPolicy, metadata: {name: %s}, "+
		"spec: {isolate: false, statements: [{effect: allow, subjects: [%q], resources: [%q], actions: [%q]}]}}\n", name, subject, resource, action)
}

func TestPreviewShowsThePathsOfExternals(t *testing.T) {
	const machine = "{apiVersion: juneau.loutres.me/v1alpha1, kind: ExternalWorkload, metadata: {name: %s, namespace: legacy}, spec: {addresses: [192.0.2.10]}}"
	const billingIsCut = "Closes 1 path\n  to cache/redis  tcp/6379  from external/legacy/billing\n"
	for change, want := range map[string][2]string{
		"-f " + manifestOf(t, fmt.Sprintf(machine, "billing")): {billingIsCut},
		"-f " + manifestOf(t, fmt.Sprintf(machine, "rival")):   {billingIsCut, "warning: for external/legacy/billing, 192.0.2.10 grants nothing"},
		"--delete external/legacy/billing":                     {billingIsCut},
		"--delete acp/tools":                                   {"Closes 1 path\n  to cache/redis  tcp/9121  from external/legacy/mail\n"},
		"--delete remotecluster/east":                          {"Closes 1 path\n  to cache/redis  tcp/6379  from remote/east/shop/search\n"},

		"-f " + manifestOf(t, allowList("new", "192.0.2.12/32", "app", "tcp/22")):     {"Opens 1 path\n  to cache/redis  tcp/22  from external/legacy/mail at 192.0.2.12\n"},
		"-f " + manifestOf(t, allowList("new", "host", "app", "tcp/22")+machines(20)): {"Opens 1 path\n  to cache/redis  tcp/22  from external/fleet/vm-0 and 19 more\n\nCloses nothing"},
	} {
		runLine(t.Context(), "preview --base "+peers+" "+change, nil).want(t, exitDone, want[0], want[1])
	}
}

func TestAnswersSayThatAnAllowListIsLeftOut(t *testing.T) {
	// The Pod has three rules already, so the last of these policies passes the limit.
	statement := "{effect: allow, subjects: [appid=7], resources: [app=redis], actions: [tcp/22]},"
	var files string
	for i := range 8 {
		files += " -f " + manifestOf(t, fmt.Sprintf("{apiVersion: juneau.loutres.me/v1alpha1, kind: AccessControlPolicy, metadata: {name: z%d}, "+
			"spec: {isolate: false, statements: [%s]}}", i, strings.Repeat(statement, policy.MaxRules/8)))
	}
	const leftOut = "AccessControlPolicy z7 found no room"
	runLine(t.Context(), "explain legacy/mail cache/redis --port 23 -f "+peers+files, nil).want(t, exitDone, "no rule matches ("+leftOut, "")
	runLine(t.Context(), "describe pod cache/redis -f "+peers+files, nil).want(t, exitDone, leftOut, "")
	runLine(t.Context(), "preview --base "+peers+files, nil).want(t, exitDone, "Closes nothing", "cache/redis ingress would lack an allow-list: "+leftOut)
}

func TestPruningKeepsThePodsOfARemoteCluster(t *testing.T) {
	all, err := os.ReadFile(peers)
	if err != nil {
		t.Fatal(err)
	}
	written := slices.DeleteFunc(strings.Split(string(all), "---\n"), func(doc string) bool { return strings.Contains(doc, "RemotePodSlice") })
	runLine(t.Context(), "preview --prune --base "+peers+" -f "+manifestOf(t, strings.Join(written, "---\n")), nil).want(t, exitDone, "No object would change.", "")
}

// BenchmarkTargetPreviewAmongMachines sets the preview of an allow-list for every Pod beside a command that only loads the objects.
func BenchmarkTargetPreviewAmongMachines(b *testing.B) {
	fleet := []string{machines(40_000)}
	for i := range 4000 {
		fleet = append(fleet, allowList(fmt.Sprint("p", i), fmt.Sprint("appid=a", i), fmt.Sprintf("app=a%d,kubernetes.io/metadata.name=t%d", i%10, i/10%170), "tcp/80"))
	}
	pods, others := tenants(b, 17_000), manifestOf(b, strings.Join(fleet, "---\n"))
	change := manifestOf(b, allowList("new", "appid=a7", "app", "tcp/22"))
	bench.Row{
		Name: "preview of an allow-list among 17,000 Pods, 40,000 machines and 4,000 policies, against loading them", Unit: "s", Rounds: 7, Target: bench.AtMost(1.5),
		Subject:   timed(b, "preview --base "+pods+" --base "+others+" -f "+change, "Opens 1,700 paths"),
		Reference: timed(b, "describe vpc default -f "+pods+" -f "+others, "Vpc default"),
	}.Run(b)
}
