package source

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// patience is how long a request may go unanswered before a warning says so.
const patience = 10 * time.Second

// whereServer stands for the API server in a problem.
const whereServer = "API server"

var errNoAnswer = errors.New("it does not answer")

// await warns of a request that outlasts patience, which goes on all the same.
// Call answered when it returns.
func (f *feed) await(ctx context.Context) (answered func()) {
	warned := make(chan struct{})
	timer := time.AfterFunc(patience, func() {
		defer close(warned)
		f.fail(ctx, errNoAnswer)
	})
	return func() {
		if !timer.Stop() {
			<-warned
		}
	}
}

// fail reports why the kind cannot be read. Only what waiting will not cure is an error.
func (f *feed) fail(ctx context.Context, err error) {
	problem := Problem{Where: whereServer}
	switch {
	case ctx.Err() != nil, apierrors.IsResourceExpired(err), apierrors.IsGone(err):
		return
	case apierrors.IsForbidden(err):
		problem.Message = fmt.Sprintf("the agent may not list and watch %s: grant both verbs in its ClusterRole", f.resource)
	case apierrors.IsNotFound(err) && f.resource.Custom():
		problem.Message = fmt.Sprintf("CRD %s is not installed: apply deploy/crds", f.resource)
	case apierrors.IsUnauthorized(err):
		problem.Message = fmt.Sprintf("%s refuses the agent's credentials: check its service account or kubeconfig", f.server)
	default:
		// The URL differs by kind and attempt, and the cause does not.
		if request, ok := errors.AsType[*url.Error](err); ok {
			err = request.Err
		}
		problem.Message = fmt.Sprintf("%s is unavailable, so the rules in force stay until it is back: %v", f.server, err)
		problem.Warning = true
	}
	f.mirror.setFailure(f.name, problem)
}
