// Package check judges manifests offline and prints what it finds.
package check

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/juneau-top/juneau-top/internal/manifest"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
)

// codeInvalid marks an error that keeps the manifests from loading.
const codeInvalid policy.Code = "invalid"

type finding struct {
	manifest.Problem
	severity policy.Severity
	code     policy.Code
}

// Result is all there is to say about a set of manifests.
type Result struct {
	// bundle is nil when the manifests do not load.
	bundle   *manifest.Bundle
	findings []finding
}

// Run loads manifests as [manifest.Load] does, and checks their model.
func Run(paths []string, stdin io.Reader) Result {
	return Files(manifest.Files{Paths: paths}, stdin)
}

// Files is [Run] for files that may include subfolders.
func Files(files manifest.Files, stdin io.Reader) Result {
	bundle, err := files.Load(stdin)
	r := Result{bundle: bundle}
	if err != nil {
		problems, ok := errors.AsType[manifest.Problems](err)
		if !ok {
			problems = manifest.Problems{{Message: err.Error()}}
		}
		for _, p := range problems {
			r.findings = append(r.findings, finding{p, policy.SeverityError, codeInvalid})
		}
		return r
	}
	for _, w := range bundle.Warnings {
		r.findings = append(r.findings, finding{w.Problem, policy.SeverityWarning, w.Code})
	}
	seen := map[finding]bool{} // The replicas of a workload share their findings.
	for _, f := range bundle.Model().Check() {
		if located := (finding{bundle.Locate(f), f.Severity(), f.Code}); !seen[located] {
			seen[located] = true
			r.findings = append(r.findings, located)
		}
	}
	slices.SortStableFunc(r.findings, func(a, b finding) int {
		return cmp.Or(cmp.Compare(a.severity, b.severity), cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line))
	})
	return r
}

// Failed reports whether there are errors, or if strict also warnings.
func (r Result) Failed(strict bool) bool {
	return r.count(policy.SeverityError) > 0 || strict && len(r.findings) > 0
}

func (r Result) count(severity policy.Severity) int {
	n := 0
	for _, f := range r.findings {
		if f.severity == severity {
			n++
		}
	}
	return n
}

// WriteText writes a line for each finding and a summary to out.
func (r Result) WriteText(out, notices io.Writer) error {
	r.writeNotices(notices)
	var text strings.Builder
	for _, f := range r.findings {
		fmt.Fprintf(&text, "%s: %s\n", f.severity, f.Problem)
	}
	fmt.Fprintln(&text, r.summary())
	_, err := io.WriteString(out, text.String())
	return err
}

// WriteJSON writes one object for each finding to out.
func (r Result) WriteJSON(out, notices io.Writer) error {
	r.writeNotices(notices)
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	for _, f := range r.findings {
		err := encoder.Encode(struct {
			Severity string      `json:"severity"`
			Code     policy.Code `json:"code"`
			File     string      `json:"file"`
			Line     int         `json:"line"`
			Object   string      `json:"object"`
			Field    string      `json:"field"`
			Message  string      `json:"message"`
		}{f.severity.String(), f.code, f.File, f.Line, strings.TrimSuffix(f.Object.String(), "/"), f.Field, f.Message})
		if err != nil {
			return err
		}
	}
	return nil
}

func (r Result) writeNotices(w io.Writer) {
	if r.bundle == nil {
		return
	}
	for _, notice := range r.bundle.Notices {
		fmt.Fprintf(w, "notice: %s\n", notice)
	}
}

func (r Result) summary() string {
	errs := text.Count(r.count(policy.SeverityError), "error")
	if r.bundle == nil {
		return errs + ": the manifests do not load"
	}
	var kinds []string
	for _, kind := range []policy.Kind{
		policy.KindVpc, policy.KindSubnet, policy.KindRouteTable, policy.KindNATGateway, policy.KindNetworkACL, policy.KindSecurityGroup,
		policy.KindClusterNetworkPolicy, policy.KindAdminNetworkPolicy, policy.KindBaselineAdminNetworkPolicy,
		policy.KindNetworkPolicy, policy.KindAccessControlPolicy, policy.KindService, policy.KindPod, policy.KindNode,
		policy.KindExternalWorkload, policy.KindRemoteCluster, policy.KindRemotePod,
	} {
		others := func(o policy.Object) bool {
			_, onHost := o.(*policy.HostPod)
			return onHost || o.Ref().Kind != kind
		}
		if n := len(slices.DeleteFunc(slices.Clone(r.bundle.Objects), others)); n > 0 {
			kinds = append(kinds, text.Count(n, string(kind)))
		}
	}
	return fmt.Sprintf("%s, %s in %s", errs, text.Count(r.count(policy.SeverityWarning), "warning"), cmp.Or(strings.Join(kinds, ", "), "no policy and no Pods"))
}
