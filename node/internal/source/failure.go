package source

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/juneau-top/juneau-top/internal/kube"
)

// patience is how long a request may go unanswered before a warning says so.
const patience = 10 * time.Second

// warmUp is how long a restarted server may refuse what it allowed before: it
// answers before it has loaded its roles and CRDs.
const warmUp = 20 * time.Second

// whereServer stands for the API server in a problem.
const whereServer = "API server"

// whereCRD precedes the name of a CRD that is not installed.
const whereCRD = "CustomResourceDefinition/"

// IsMissingCRD reports whether the problem is only that an optional CRD is not installed.
func (p Problem) IsMissingCRD() bool { return strings.HasPrefix(p.Where, whereCRD) }

// await warns of a request that outlasts patience, which goes on all the same.
// Call answered when it returns.
func (f *feed) await(ctx context.Context) (answered func()) {
	warned := make(chan struct{})
	timer := time.AfterFunc(patience, func() {
		defer close(warned)
		f.fail(ctx, kube.ErrNoAnswer)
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
	if refusal != f.refused {
		f.refused, f.refusedSince, f.serverWasReady = refusal, time.Now(), false
	}
	lasted := time.Since(f.refusedSince) >= warmUp
	// The node goes on without a kind that is not installed, or an add-on that it may not read.
	dispensable := f.notInstalled(err) || f.resource.AddOn() && apierrors.IsForbidden(err)
	switch {
	case dispensable && f.serverWasReady:
		f.goWithout(f.notInstalled(err), refusal)
		return
	case dispensable:
		// A server that is starting may answer 404 for a CRD that it has, or 403, and to
		// believe it would lift policy. So only a refusal that follows its readiness counts.
		if f.serverWasReady = (lasted || !f.watched) && f.serverReady(ctx, lasted); f.serverWasReady {
			return
		}
	case refusal != "" && (lasted || !f.watched):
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

// goWithout lets the node enforce without a kind that is missing or forbidden, and says so
// unless it is an add-on that the cluster does not use.
func (f *feed) goWithout(missing bool, refusal string) {
	f.missing, f.barred = missing, f.forbidden
	switch {
	case !missing:
		f.mirror.setForbidden(f.name, Problem{Where: whereServer, Message: refusal})
	case !f.crdSince.IsZero() && time.Since(f.crdSince) >= warmUp:
		message := fmt.Sprintf("CRD %s does not serve %s, so no %s is enforced: install one that does", f.resource, f.resource.Version, f.name)
		f.mirror.setAbsent(f.name, Problem{Where: whereServer, Message: message})
	case f.resource.AddOn():
		f.mirror.setAbsent(f.name, Problem{})
	default:
		f.mirror.setAbsent(f.name, Problem{Where: whereCRD + f.resource.String(), Message: refusal, Warning: true})
	}
}

// notInstalled reports whether err says that the kind's CRD is missing. Every custom
// kind is optional: a cluster that lacks one has no such objects, and whatever names
// one of them fails closed.
func (f *feed) notInstalled(err error) bool { return f.resource.Custom() && apierrors.IsNotFound(err) }

// serverReady asks /readyz. A server that keeps that from the agent counts as ready
// once it has had the time to warm up.
func (f *feed) serverReady(ctx context.Context, warm bool) bool {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	err := f.client.For(f.resource).Get().AbsPath("/readyz").Do(ctx).Error()
	return err == nil || warm && (apierrors.IsForbidden(err) || apierrors.IsNotFound(err))
}

// refusal says what the operator can do about err, or is empty if only waiting helps.
func (f *feed) refusal(err error) string {
	switch {
	case apierrors.IsForbidden(err) && f.resource.AddOn():
		return fmt.Sprintf("the agent may not list and watch %s, so it enforces no %s that it has not read yet: grant both verbs in its ClusterRole", f.resource, f.name)
	case apierrors.IsForbidden(err):
		return fmt.Sprintf("the agent may not list and watch %s: grant both verbs in its ClusterRole", f.resource)
	case f.notInstalled(err):
		return fmt.Sprintf("CRD %s is not installed, so the node enforces without any %s: apply deploy/crds to use them", f.resource, f.name)
	case apierrors.IsUnauthorized(err):
		return fmt.Sprintf("%s refuses the agent's credentials: check its service account or kubeconfig", f.server)
	}
	return ""
}
