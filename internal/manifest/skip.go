package manifest

import (
	"bytes"
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/juneau-top/juneau-top/internal/manifest/internal/document"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
)

// otherPolicies lists, by API group, the kinds that allow or deny traffic and are not named …NetworkPolicy.
var otherPolicies = map[string][]string{
	"k8s.ovn.org":          {"EgressFirewall"},
	"kubeovn.io":           {"SecurityGroup"},
	"policy.linkerd.io":    {"AuthorizationPolicy", "Server", "ServerAuthorization"},
	"security.istio.io":    {"AuthorizationPolicy"},
	"vpcresources.k8s.aws": {"SecurityGroupPolicy"},
}

// policyKind finds a policy in text that need not parse, such as a chart's template.
var policyKind = regexp.MustCompile(`\bkind["']?\s*:\s*["']?(\w*NetworkPolicy|NetworkACL|AccessControlPolicy|ExternalWorkload|RemotePodSlice|Subnet|Vpc|NATGateway|RouteTable|` +
	strings.Join(slices.Concat(slices.Collect(maps.Values(otherPolicies))...), "|") + `)(List)?\b`)

// skip passes over an object of a kind that is not read, with a warning if it is a policy.
func (w *written) skip(o origin, meta metav1.TypeMeta) {
	w.repeats(o)
	// Calico's staged policies only log.
	named := strings.HasSuffix(meta.Kind, "NetworkPolicy") && !strings.HasPrefix(meta.Kind, "Staged")
	if named || slices.Contains(otherPolicies[meta.GroupVersionKind().Group], meta.Kind) {
		o.ref.Namespace = o.doc.Get("metadata").Get("namespace").Text()
		w.warn(policy.CodeNotJudged, o.problem("", "not judged: it is a policy of %q, which another program enforces", meta.APIVersion))
		return
	}
	if len(w.skipped) == 0 {
		w.firstSkipped = o.problem("", "skipped: kind %s of %q is not read", meta.Kind, meta.APIVersion)
	}
	w.skipped[meta.Kind]++
}

// noticeSkipped gives all the objects that were skipped one notice.
func (w *written) noticeSkipped() {
	const maxListed = 6
	var counts []string
	total := 0
	for _, kind := range slices.SortedFunc(maps.Keys(w.skipped), func(a, b string) int { return cmp.Or(w.skipped[b]-w.skipped[a], cmp.Compare(a, b)) }) {
		total += w.skipped[kind]
		counts = append(counts, text.Number(w.skipped[kind])+" "+kind)
	}
	if len(counts) > maxListed {
		counts = append(counts[:maxListed], "and "+text.Count(len(counts)-maxListed, "other kind"))
	}
	if total == 1 {
		w.notice(w.firstSkipped)
	} else if total > 1 {
		w.notice(Problem{Message: fmt.Sprintf("skipped %s of kinds that are not read: %s", text.Count(total, "object"), strings.Join(counts, ", "))})
	}
}

// skipFolder passes over a subfolder, with a warning unless it is known to hold no policy.
func (in *input) skipFolder(dir string) {
	const maxEntries = 10_000
	var why string
	entries := 0
	// With the separator, WalkDir follows a dir that is a link. The function returns no error.
	_ = filepath.WalkDir(dir+string(filepath.Separator), func(path string, entry fs.DirEntry, err error) error {
		info, statErr := os.Stat(path)
		switch entries++; {
		case err == nil && isHidden(entry.Name()) && entry.IsDir():
			return fs.SkipDir
		case err != nil, entries > maxEntries, statErr == nil && info.IsDir() && !entry.IsDir():
			why = "it may hold policy"
		case statErr == nil && info.Mode().IsRegular() && isManifest(entry.Name()) && !in.named(path) && holdsPolicy(path):
			why = "it holds policy, as in " + path
		default:
			return nil
		}
		return fs.SkipAll
	})
	if why != "" {
		in.warn(policy.CodeNotRead, Problem{File: dir, Message: "not read, though " + why + ": pass -R to read subfolders"})
	} else {
		in.notice(Problem{File: dir, Message: "skipped: subfolders are read only with -R"})
	}
}

// holdsPolicy reports whether a file names a kind of policy, or cannot be read.
func holdsPolicy(path string) bool {
	one := newInput(false)
	one.readFile(path)
	// Without its zero bytes, a kind in UTF-16 reads as ASCII.
	return len(one.files) == 0 || policyKind.Match(bytes.ReplaceAll(one.files[0].data, []byte{0}, nil))
}

// skipKustomization passes over a kustomization, with a warning unless it only lists what lies in its folder.
func (in *input) skipKustomization(path string) {
	const advice = "to apply it, read the output of kubectl kustomize"
	one := newInput(false)
	one.readFile(path)
	plain := len(one.files) > 0
	for _, f := range one.files {
		fault := document.Parse(f.data, func(doc document.Value) {
			var list struct {
				metav1.TypeMeta `json:",inline"`
				Resources       []string `json:"resources"`
			}
			decoder := document.Decoder{Blank: podBlank}
			plain = len(decoder.Decode(doc, &list)) == 0 && plain &&
				!slices.ContainsFunc(list.Resources, func(r string) bool {
					_, err := os.Stat(filepath.Join(filepath.Dir(path), r))
					return err != nil || !filepath.IsLocal(r)
				})
		})
		plain = plain && fault == nil
	}
	if plain {
		in.notice(Problem{File: path, Message: "skipped: " + advice})
	} else {
		in.warn(policy.CodeNotRead, Problem{File: path, Message: "not read, though it adds or changes objects: " + advice})
	}
}
