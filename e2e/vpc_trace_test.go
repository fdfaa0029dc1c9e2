//go:build linux

package e2e

import (
	"strings"
	"testing"

	"github.com/juneau-top/juneau-top/internal/lab"
)

func TestProbeShowsEachTranslationOfAVpc(t *testing.T) {
	t.Parallel()
	l := startLab(t, consumingVpc("blue")+object("NATGateway", "blue", "vpc: blue")+defaultRoute("blue")+
		vpcPod("n1/web", "web", "worker-1", "blue", "10.1.0.2")+vpcPod("n1/db", "db", "worker-2", "blue", "10.1.0.3")+appPod("auth", "auth", "worker-2", "10.244.2.1")+
		annotatedService("n1/db", "db", "10.96.0.1", bothProtocols, "vpc: blue")+annotatedService("n1/web", "web", "10.96.0.2", bothProtocols, "vpc: blue")+
		annotatedService("n1/empty", "none", "10.96.0.3", bothProtocols, "vpc: blue")+
		annotatedService("n1/auth", "auth", "10.96.0.4", bothProtocols, "shared-service: true")+annotatedService("n1/private", "auth", "10.96.0.5", bothProtocols))
	for _, name := range []string{"n1/web", "n1/db", "n1/auth", lab.Outside} {
		l.serve(name, 8080)
	}
	leased, outside := l.leased("n1/web"), lab.OutsideAddress().String()
	for flags, want := range map[string][]string{
		"--to-service n1/db --proto tcp": {
			"Service n1/db", "n1/db at 10.1.0.3:8080", "destination 10.96.0.1:80 became 10.1.0.3:8080", "source 10.1.0.3:8080 became 10.96.0.1:80", "Connected: n1/db",
		},
		"--to-service n1/web --proto tcp":                 {"became 10.96.0.2:", "Connected: n1/web"},
		"--to-service n1/auth --proto tcp":                {"n1/auth at 10.244.2.1:8080", "became " + leased, "Delivered to n1/auth on worker-2", "Connected: n1/auth"},
		"--to-ip " + outside + " --proto tcp --port 8080": {"became " + leased, "through a NATGateway", "reverse nat", "Connected: " + outside},
		"--to-service n1/db --proto udp":                  {"icmp error translated", "Refused: nothing listens on udp/8080 in n1/db"},
		"--to-service n1/empty --proto tcp":               {"backend miss", "Refused: Service n1/empty has no ready backend"},
		"--to-service n1/private --proto tcp":             {"service miss", "not by a rule: Service n1/private does not offer tcp/80"},
	} {
		r, last := l.probe("n1/web", strings.Fields(flags)...)
		for _, words := range want {
			if !strings.Contains(r.stdout, words) || !strings.Contains(last, want[len(want)-1]) {
				t.Errorf("trace %s lacks one of %q:\n%s%s", flags, want, r.stdout, r.stderr)
				break
			}
		}
	}
}
