package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// teamFiles changes into a folder of manifests as teams keep them.
func teamFiles(t *testing.T) {
	t.Helper()
	object := func(apiVersion, kind, name, rest string) string {
		return fmt.Sprintf("---\n{apiVersion: %s, kind: %s, metadata: {name: %s, namespace: t}, %s}\n", apiVersion, kind, name, rest)
	}
	template := func(app, spec string) string {
		return "template: {metadata: {labels: {app: " + app + "}}, spec: {containers: [{name: c}], " + spec + "}}"
	}
	apps := func(kind, name, app string) string {
		return object("apps/v1", kind, name, "spec: {"+template(app, "")+"}")
	}
	db := func(ingress string) string {
		return object("networking.k8s.io/v1", "NetworkPolicy", "db", "spec: {podSelector: {matchLabels: {app: db}}, ingress: ["+ingress+"]}")
	}
	from := func(app string) string { return "{from: [{podSelector: {matchLabels: {app: " + app + "}}}]}" }
	block := func(cidr string) string { return "{from: [{ipBlock: {cidr: " + cidr + "}}]}" }
	admin := func(rules string) string {
		return "---\n{apiVersion: policy.networking.k8s.io/v1alpha1, kind: AdminNetworkPolicy, metadata: {name: a}, spec: {priority: 1, subject: {namespaces: {}}, " + rules + "}}\n"
	}
	var configMaps string
	for i := range 98 {
		configMaps += object("v1", "ConfigMap", fmt.Sprint("c", i), "data: {}")
	}
	both := apps("Deployment", "web", "web") + apps("Deployment", "db", "db")
	t.Chdir(t.TempDir())
	for name, text := range map[string]string{
		"apps":                both,
		"admin":               both + admin("ingress: [{action: Deny, from: [{namespaces: {}}]}]"),
		"domains":             both + admin("egress: [{action: Allow, to: [{domainNames: [example.com]}]}]"),
		"calico":              both + object("projectcalico.org/v3", "NetworkPolicy", "c", "spec: {selector: all()}"),
		"tree/apps":           both,
		"tree/off":            "---\n# Source: chart/templates/off.yaml\n",
		"tree/policy/db/shut": db(""),
		"plain/apps":          both,
		"plain/kustomization": "resources: [apps.yaml]",
		"plain/more/config":   configMaps,
		"moved/apps":          both,
		"moved/kustomization": "{namespace: other, resources: [apps.yaml]}",
		"cron":                both + db(from("web")+","+from("backup")) + object("batch/v1", "CronJob", "backup", "spec: {jobTemplate: {spec: {"+template("backup", "")+"}}}"),
		"only-web":            db(from("web")),
		"null":                both + db("{ports: null}"),
		"same":                apps("DaemonSet", "log", "forwarder") + apps("StatefulSet", "log", "store"),
		"forwarder":           apps("DaemonSet", "log", "forwarder"),
		"office":              both + db(block("10.0.0.0/8")),
		"elsewhere":           both + db(block("192.168.7.0/24")),
		"public":              both + db(block("203.0.113.0/24")),
		"office-and-web":      both + db(block("10.0.0.0/8")+","+from("web")),
		"subnet":              "{apiVersion: juneau.loutres.me/v1alpha1, kind: Subnet, metadata: {name: default}, spec: {vpc: default, cidr: 10.9.0.0/16}}",
		"host":                both + db(from("proxy")) + object("apps/v1", "Deployment", "proxy", "spec: {"+template("proxy", "hostNetwork: true")+"}"),
		"services": both + object("v1", "Service", "web", "spec: {selector: {app: web}, ports: [{port: 80}]}") +
			object("v1", "Service", "old", "spec: {ports: [{port: 80}]}") +
			object("v1", "Endpoints", "old", "subsets: [{addresses: [{ip: 203.0.113.9}], ports: [{port: 8080}]}]"),
		"config": both + configMaps,
	} {
		if err := errors.Join(os.MkdirAll(filepath.Dir(name), 0o755), os.WriteFile(name+".yaml", []byte(text), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
}

func TestAnAnswerFromFilesIsCompleteOrSaysSo(t *testing.T) {
	teamFiles(t)
	const ask = "explain t/web t/db --port 80 "
	for line, want := range map[string]ran{
		ask + "-f admin.yaml --expect drop":                                 {exitDone, "AdminNetworkPolicy a", ""},
		"explain 10.244.0.9 t/db --port 80 -f admin.yaml --expect allow":    {exitDone, "ALLOWED", ""},
		ask + "-f calico.yaml --expect allow":                               {exitUnexpected, "INCOMPLETE: calico.yaml:6: NetworkPolicy/t/c: not judged", "incomplete"},
		ask + "-f calico.yaml -o json":                                      {exitDone, `"incomplete":[{"code":"not-judged"`, ""},
		ask + "-f domains.yaml -o json":                                     {exitDone, `"incomplete":[{"code":"not-enforced"`, ""},
		"check --strict -f admin.yaml":                                      {exitDone, "in 1 AdminNetworkPolicy, 2 Pods", ""},
		"check --strict -f calico.yaml":                                     {exitFailed, "not judged", ""},
		"matrix --port 80 -f calico.yaml":                                   {exitDone, "INCOMPLETE", ""},
		"matrix --port 80 -f calico.yaml -o json":                           {exitDone, `"incomplete":[`, ""},
		"describe pod t/db-0 -f calico.yaml":                                {exitDone, "INCOMPLETE", ""},
		"describe pod t/db-0 -f calico.yaml -o json":                        {exitDone, `"incomplete":[`, ""},
		"preview --base calico.yaml -f only-web.yaml":                       {exitDone, "INCOMPLETE", ""},
		"preview --base apps.yaml -f calico.yaml -o json":                   {exitDone, `{"change":"incomplete","code":"not-judged"`, ""},
		ask + "-f tree --expect allow":                                      {exitUnexpected, "INCOMPLETE: tree/policy: not read", "incomplete"},
		ask + "-R -f tree --expect drop":                                    {exitDone, "DROPPED", "only comments"},
		ask + "-f tree -f tree/policy/db --expect drop":                     {exitDone, "DROPPED", ""},
		"check --strict -f tree":                                            {exitFailed, "pass -R", ""},
		"check -R -f tree":                                                  {exitDone, "1 NetworkPolicy", ""},
		"preview -R --base tree --delete netpol/t/db":                       {exitDone, "- NetworkPolicy/t/db", ""},
		"check --strict -f plain":                                           {exitDone, "0 warnings", "plain/more: skipped"},
		"check --strict -f moved":                                           {exitFailed, "kubectl kustomize", ""},
		"check --strict -f cron.yaml":                                       {exitDone, "3 Pods", ""},
		"preview --base cron.yaml -f only-web.yaml":                         {exitDone, "from t/backup", ""},
		ask + "-f null.yaml --expect allow":                                 {exitDone, "ALLOWED", "warning: null.yaml:6: NetworkPolicy/t/db: spec.ingress[0].ports: has no value"},
		"check --strict -f null.yaml":                                       {exitFailed, "0 errors, 1 warning", ""},
		"explain ds/t/log sts/t/log --port 80 -f same.yaml":                 {exitDone, "t/log-daemonset-0 → t/log-0", ""},
		"matrix --port 80 -f same.yaml":                                     {exitDone, "2 t/log (StatefulSet)", ""},
		"explain t/log t/log --port 80 -f same.yaml":                        {exitFailed, "", "use ds/t/log or sts/t/log"},
		"preview --base same.yaml -f forwarder.yaml":                        {exitDone, "No object would change", ""},
		ask + "-f office.yaml --expect allow":                               {exitUnexpected, "is made up", "incomplete"},
		ask + "-f elsewhere.yaml --expect drop":                             {exitUnexpected, "at 192.168.7.0 the verdict would differ", "incomplete"},
		ask + "-f public.yaml --expect drop":                                {exitDone, "DROPPED", ""},
		ask + "-f office-and-web.yaml --expect allow":                       {exitDone, "ALLOWED", ""},
		ask + "-f office.yaml -f subnet.yaml --expect allow":                {exitDone, "ALLOWED", ""},
		"matrix --port 80 -f office.yaml":                                   {exitDone, "10.0.0.0/8 of NetworkPolicy t/db", ""},
		"preview --base office.yaml -f only-web.yaml":                       {exitDone, "made up", ""},
		"check -f host.yaml":                                                {exitDone, "fits only hostNetwork Pods", ""},
		"explain t/proxy t/db --port 80 -f host.yaml --expect drop":         {exitUnexpected, "uses its node's network", "incomplete"},
		"explain t/web svc/t/old --port 80 -f services.yaml --expect allow": {exitDone, "t/old has 1 ready backend", ""},
	} {
		t.Run(line, func(t *testing.T) { runLine(t.Context(), line, nil).want(t, want.status, want.stdout, want.stderr) })
	}
}

func TestSkippedObjectsShareOneLine(t *testing.T) {
	teamFiles(t)
	if got := runLine(t.Context(), "check -f config.yaml", nil).stderr; strings.Count(got, "\n") != 1 || !strings.Contains(got, "98 ConfigMap") {
		t.Errorf("got:\n%s", got)
	}
}

func TestARuleThatIsNotEnforcedIsNamedOnce(t *testing.T) {
	teamFiles(t)
	got := runLine(t.Context(), "check -f domains.yaml", nil)
	if all := got.stdout + got.stderr; strings.Count(all, "has domainNames") != 1 {
		t.Errorf("got:\n%s", all)
	}
}
