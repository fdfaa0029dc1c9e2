package kubeaccess

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"regexp"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/install"
)

// permission is a verb and a resource that install.ViewerRole grants.
type permission string

const (
	listPods    permission = "list pods"
	getToken    permission = "get secrets/" + install.TokenSecret
	forwardPort permission = "get and create pods/portforward"
)

// deniedUser finds the user in what RBAC says of a request that it denies.
var deniedUser = regexp.MustCompile(`User "([^"]+)" cannot (get|list|create) `)

// explain puts the failure of a request that needs a permission in an operator's words.
func (a *api) explain(err error, needs permission) error {
	transport, unreachable := errors.AsType[*url.Error](err)
	switch {
	case apierrors.IsForbidden(err):
		return client.Refusal(forbidden(err, needs))
	case apierrors.IsUnauthorized(err):
		// This is not a client.Refusal: a credential plugin gets a new token for the next try.
		return fmt.Errorf("the API server at %s does not accept your credentials: log in again", a.config.Host)
	case apierrors.IsNotFound(err) && needs == getToken:
		return fmt.Errorf("the Secret %s/%s is missing: juneau's controller creates it, so see why that does not run: kubectl -n %[1]s get pods",
			install.Namespace, install.TokenSecret)
	case errors.Is(err, context.DeadlineExceeded), unreachable && transport.Timeout():
		return fmt.Errorf("the API server at %s did not answer in time", a.config.Host)
	case unreachable:
		return fmt.Errorf("reach the API server at %s: %w", a.config.Host, transport.Err)
	case needs == forwardPort:
		return fmt.Errorf("forward a port: %w", err)
	}
	return fmt.Errorf("%s in namespace %s: %w", needs, install.Namespace, err)
}

func forbidden(err error, needs permission) error {
	denied := deniedUser.FindStringSubmatch(err.Error())
	if denied == nil {
		// Such as impersonation or an admission policy, which binding the role would not fix.
		return fmt.Errorf("forbidden to %s in namespace %s, which the Role %s grants: %w", needs, install.Namespace, install.ViewerRole, err)
	}
	return fmt.Errorf("%s may not %s in namespace %s: the Role %s grants that: kubectl -n %[3]s create rolebinding NAME --role %[4]s --user %[1]s",
		denied[1], needs, install.Namespace, install.ViewerRole)
}
