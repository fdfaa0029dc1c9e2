package main

import (
	"strings"
	"testing"
)

func TestAnswersFromFiles(t *testing.T) {
	files := strings.NewReplacer("SHOP", "../../internal/explain/reach/testdata/shop.yaml", "FLANNEL", "../../internal/explain/reach/testdata/flannel.yaml", "CHANGE", "../../internal/explain/reach/testdata/change.yaml",
		"DUAL", "../../internal/explain/reach/testdata/dual")
	for line, want := range map[string]ran{
		"explain shop/api-0 shop/db --port 5432 -f SHOP --expect allow": {exitDone, "ALLOWED", ""},
		"explain shop/api-0 shop/db --port 5432 -f SHOP --expect drop":  {exitUnexpected, "ALLOWED", "expected drop"},
		"explain shop/web shop/db --port 22 -f SHOP --expect allow":     {exitUnexpected, "Also denied by SecurityGroup db", "expected allow"},
		"explain shop/web shop/db --port 22 -f SHOP -o json":            {exitDone, `{"allowed":false,`, ""},
		"explain shop/web svc/shop/api --port 80 -f SHOP":               {exitDone, "has backends that differ: policy allows 1 of 2", ""},
		"explain shop/wbe shop/db --port 80 -f SHOP":                    {exitFailed, "", "shop/web"},
		"explain shop/web shop/db -f SHOP":                              {exitUsage, "", "needs --port"},

		"explain shop/web svc/shop/api --port 80 -f FLANNEL":                       {exitDone, "ALLOWED to shop/api\nDROPPED when kube-proxy picks shop/canary, by NetworkPolicy", ""},
		"explain shop/web svc/shop/api --port 80 -f FLANNEL --expect allow":        {exitUnexpected, "DROPPED", "depends on the backend"},
		"explain shop/web svc/shop/api --port 80 -f FLANNEL --expect drop -o json": {exitUnexpected, `"partly_allowed":true`, "depends on the backend"},
		"explain 10.244.2.1 shop/db --port 80 -f FLANNEL --expect allow":           {exitDone, "node/b → shop/db", ""},
		"explain 10.244.4.0 shop/db --port 80 -f FLANNEL --expect drop":            {exitDone, "node/d → shop/db", ""},

		"matrix --port 5432 -f SHOP": {exitDone, "shop/api ×2", ""},
		"matrix --port 5432 -f SHOP -o json": {exitDone, `"pods":["shop/api-0","shop/api-1","shop/db","shop/web"],` +
			`"allowed":[[true,false,true,true],[true,true,true,true],[true,false,true,true],[true,false,false,true]]`, ""},
		"matrix --port 5432 -f SHOP -n shpo": {exitFailed, "", "shop"},

		"preview --base SHOP -f CHANGE":                {exitDone, "Closes 2 paths", ""},
		"preview --base SHOP -f CHANGE -o json":        {exitDone, `{"change":"open","from":"192.0.2.0/24","to":"shop/db","ports":"tcp/5440"}`, ""},
		"preview --base SHOP -f CHANGE --prune":        {exitDone, "- NetworkPolicy/shop/canary", ""},
		"preview --base SHOP -f SHOP":                  {exitDone, "No object would change", ""},
		"preview --base SHOP -f SHOP --prune":          {exitDone, "No object would change", ""},
		"preview --base SHOP --delete netpol/shop/web": {exitDone, "Closes nothing", ""},
		"preview --base SHOP --delete sg/db":           {exitDone, "- SecurityGroup/db", "shop/db ingress would fail closed"},
		"preview --base SHOP --delete sg/bd":           {exitFailed, "", "SecurityGroup/db"},
		"preview --base SHOP --delete vpc/default":     {exitFailed, "", "always exists"},
		"preview":               {exitUsage, "", "name the change"},
		"preview -f - --base -": {exitUsage, "", "only one"},
		"preview -f CHANGE --prune --delete sg/a": {exitUsage, "", "does not go with"},

		"explain shop/web shop/db --port 5432 -f DUAL.yaml --expect allow":                   {exitDone, "THE FAMILIES DIFFER: that is IPv4. Over IPv6, which --family ipv6 explains:\nDROPPED by", ""},
		"explain shop/web shop/db --port 5432 -f DUAL.yaml --family ipv6 --expect drop":      {exitDone, "fd00:244::11 (the rule has no IPv6 range)", ""},
		"explain shop/web shop/db --port 5432 -f DUAL.yaml -o json":                          {exitDone, `"families_differ":true,"other_family":[{`, ""},
		"explain shop/api svc/shop/db --port 5432 -f DUAL.yaml --family ipv6 --expect allow": {exitDone, "(fd00:244::12 → fd00:96::10)", ""},
		"explain shop/six shop/db --port 5432 -f DUAL.yaml --expect drop":                    {exitDone, "(fd00:244::14 → fd00:244::10)", ""},
		"explain [fd00:244::12] shop/db --port 5432 -f DUAL.yaml --expect allow":             {exitDone, "shop/api → shop/db", ""},
		"explain node/a shop/db --port 22 -f DUAL.yaml --expect allow":                       {exitDone, "(192.0.2.1 → 10.244.1.10)", ""},
		"explain app!=db shop/db --port 5432 -f DUAL.yaml":                                   {exitDone, "DROPPED from shop/six to shop/db", ""},
		"explain app!=db shop/db --port 5432 -f DUAL.yaml --family ipv4":                     {exitDone, "Left out 1 pair in which one end lacks the family", ""},
		"explain shop/four shop/db --port 80 -f DUAL.yaml --family ipv6":                     {exitFailed, "", "shop/four has no IPv6 address"},
		"explain shop/four shop/six --port 80 -f DUAL.yaml":                                  {exitFailed, "", "share no family: shop/six has no IPv4 address, and shop/four has no IPv6"},
		"explain 10.0.0.1 shop/db --port 80 -f DUAL.yaml --family ipv6":                      {exitFailed, "", "10.0.0.1 is not an IPv6 address"},
		"explain fd00:::1 shop/db --port 80 -f DUAL.yaml":                                    {exitFailed, "", "not an IPv6 address"},
		"explain shop/web shop/db --port 80 -f DUAL.yaml --family 5":                         {exitUsage, "", "use ipv4 or ipv6"},
		"matrix --port 5432 -f DUAL.yaml":                                                    {exitDone, "shop/web            ✓≠✓ ✓ ✓ ✓", ""},
		"matrix --port 5432 -f DUAL.yaml --family ipv6":                                      {exitDone, "shop/web                 ✓≠· - ✓ ✓", ""},
		"matrix --port 5432 -f DUAL.yaml --family ipv6 -o json":                              {exitDone, `"family":"ipv6","families_differ":[[4,1]]`, ""},
		"matrix --port 5432 -f SHOP --family ipv6":                                           {exitFailed, "", "none of the Pods has an IPv6 address"},
		"preview --base DUAL.yaml -f DUAL-change.yaml":                                       {exitDone, "to shop/web  everything over IPv6  from outside, shop/db", ""},
		"preview --base DUAL.yaml -f DUAL-change.yaml -o json":                               {exitDone, `"to":"shop/web","ports":"everything","family":"ipv6"}`, ""},
		"describe pod shop/six -f DUAL.yaml":                                                 {exitDone, "fd00:244::14", ""},
		"describe pod shop/db -f DUAL.yaml -o json":                                          {exitDone, `"notes":["tcp/5432 leads to the Pod's tcp/5432"]`, ""},

		"__complete explain -f SHOP shop/web svc":      {exitDone, "svc/shop/api\n", ""},
		"__complete preview --base SHOP --delete Secu": {exitDone, "SecurityGroup/db\n", ""},
	} {
		t.Run(line, func(t *testing.T) {
			runLine(t.Context(), files.Replace(line), nil).want(t, want.status, want.stdout, want.stderr)
		})
	}
}
