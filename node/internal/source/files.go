package source

import (
	"context"
	"errors"
	"slices"

	"github.com/juneau-top/juneau-top/internal/manifest"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// Folder is a Source that reads a folder of manifests. It takes all of them or
// none: while one is invalid, nothing changes.
type Folder struct {
	Path string
	// Recursive also reads its subfolders.
	Recursive bool
}

// where stands for the folder in a problem, whose message names the file.
const where = "manifests"

// Follow implements Source.
func (f Folder) Follow(ctx context.Context, send func(Update)) error {
	var (
		revision string
		known    []policy.Object
	)
	return manifest.Watch(ctx, f.Path, f.Recursive, func(bundle *manifest.Bundle, err error) {
		if err != nil {
			send(Update{Revision: revision, Problems: refusals(err)})
			return
		}
		update := Update{Complete: true, Put: bundle.Objects, Revision: bundle.Revision}
		if known != nil {
			update.Managers = bundle.Files()
		}
		for _, old := range known {
			if _, found := slices.BinarySearchFunc(bundle.Objects, old.Ref(), func(o policy.Object, ref policy.Ref) int {
				return o.Ref().Compare(ref)
			}); !found {
				update.Delete = append(update.Delete, old.Ref())
			}
		}
		for _, notice := range bundle.Notices {
			update.Problems = append(update.Problems, Problem{Where: where, Message: notice.String(), Warning: true})
		}
		for _, warning := range bundle.Warnings {
			update.Problems = append(update.Problems, Problem{Where: where, Message: warning.String(), Warning: true})
		}
		for _, finding := range bundle.Model().Check() {
			closed := finding.Code == policy.CodeNoRoute || finding.Code == policy.CodeNoService
			if closed || finding.Severity() == policy.SeverityError && finding.Object.Kind != policy.KindPod {
				update.Problems = append(update.Problems, Problem{Where: finding.Object.String(), Message: finding.Message, Warning: closed})
			}
		}
		revision, known = bundle.Revision, bundle.Objects
		send(update)
	})
}

func refusals(err error) []Problem {
	const refused = "refused, and the rules in force stay: "
	var all manifest.Problems
	if !errors.As(err, &all) {
		return []Problem{{Where: where, Message: refused + err.Error()}}
	}
	problems := make([]Problem, len(all))
	for i, p := range all {
		problems[i] = Problem{Where: where, Message: refused + p.String()}
	}
	return problems
}
