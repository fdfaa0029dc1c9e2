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

// warmUp is how long a restarted server may refuse what it allowed before: it
// answers before it has loaded its roles and CRDs.
const warmUp = 20 * time.Second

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
	if ctx.Err() != nil || apierrors.IsResourceExpired(err) || apierrors.IsGone(err) {
		return
	}
	refusal := f.refusal(err)
	switch {
	case refusal == "":
		f.refusedSince = time.Time{}
	case f.refusedSince.IsZero():
		f.refusedSince = time.Now()
	}
	if refusal != "" && (!f.watched || time.Since(f.refusedSince) >= warmUp) {
		f.mirror.setFailure(f.name, Problem{Where: whereServer, Message: refusal})
		return
	}
	// The URL differs by kind and attempt, and the cause does not.
	if request, ok := errors.AsType[*url.Error](err); ok {
		err = request.Err
	}
	message := fmt.Sprintf("%s is unavailable, so the rules in force stay until it is back: %v", f.server, err)
	f.mirror.setFailure(f.name, Problem{Where: whereServer, Message: message, Warning: true})
}

// refusal is empty unless err is for the operator to cure.
func (f *feed) refusal(err error) string {
	switch {
	case apierrors.IsForbidden(err):
		return fmt.Sprintf("the agent may not list and watch %s: grant both verbs in its ClusterRole", f.resource)
	case apierrors.IsNotFound(err) && f.resource.Custom():
		return fmt.Sprintf("CRD %s is not installed: apply deploy/crds", f.resource)
	case apierrors.IsUnauthorized(err):
		return fmt.Sprintf("%s refuses the agent's credentials: check its service account or kubeconfig", f.server)
	}
	return ""
}
