package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestSuggestFromAFolderOfLogs(t *testing.T) {
	const line = `{"time":"2026-03-01T12:00:05Z","hook":"pod_ingress","reason":701,"verdict":"pass","direction":"request","proto":"tcp",` +
		`"saddr":"10.0.0.1","sport":40000,"daddr":"10.0.0.2","dport":5432,"src_pod":"shop/api","dst_pod":"shop/db"}` + "\n"
	dir := t.TempDir()
	for name, content := range map[string]string{"flows.1": line, "flows": line[:40], "notes": "hello\n"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	other := filepath.Join(t.TempDir(), "calico.yaml")
	if err := os.WriteFile(other, []byte("{apiVersion: projectcalico.org/v3, kind: GlobalNetworkPolicy, metadata: {name: c}}"), 0o600); err != nil {
		t.Fatal(err)
	}
	files := strings.NewReplacer("CALICO", other, "FROM", "-f ../../docs/examples/shop.yaml --flow-log "+dir)
	for line, want := range map[string]ran{
		"suggest FROM --pod shop/db":           {exitDone, "port: 5432", "cut off"},
		"suggest FROM -l app=db --kind sg":     {exitDone, "{name: shop-api-observed}", "not a flow log"},
		"suggest FROM -n shop --audit":         {exitDone, `audit: "true"`, "no traffic was seen"},
		"suggest FROM -l app=db":               {exitDone, "port: 5432", "period: "},
		"suggest FROM -l app=db -f CALICO":     {exitDone, "GlobalNetworkPolicy/c: not judged", ""},
		"suggest FROM --pod shop/bd":           {exitFailed, "", "shop/db"},
		"suggest FROM -n shop --since 1s":      {exitFailed, "", "nothing to suggest"},
		"suggest FROM/notes -n shop":           {exitFailed, "", "not a flow log"},
		"suggest FROM":                         {exitUsage, "", "--pod, --namespace or --selector"},
		"suggest FROM -n shop --kind Pod":      {exitUsage, "", "NetworkPolicy, SecurityGroup or AccessControlPolicy"},
		"suggest FROM -l a=(":                  {exitUsage, "", "--selector"},
		"suggest FROM -n shop --recording any": {exitUsage, "", "leave out"},
	} {
		t.Run(line, func(t *testing.T) {
			runLine(t.Context(), files.Replace(line), nil).want(t, want.status, want.stdout, want.stderr)
		})
	}
}
