package client

import (
	"context"
	"fmt"
	"regexp"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/juneau-top/juneau-top/internal/install/version"
)

// Versions asks every node for the version of its agent.
func (c *Cluster) Versions(ctx context.Context) Results[string] {
	return askAll(ctx, c.nodes, callTimeout, func(_ context.Context, s session) (string, error) { return s.version, nil })
}

// What gRPC and its generated code answer in place of a missing handler.
var (
	missingMethod  = regexp.MustCompile(`^(?:unknown method (\w+) for service |method (\w+) not implemented)`)
	missingService = regexp.MustCompile(`^unknown service (\S+)`)
)

// withVersions adds both versions to a refusal that their difference may explain.
// The API only grows, so a client asks first and compares versions afterwards.
func withVersions(err error, agent string) error {
	code := status.Code(err)
	if code != codes.Unimplemented && code != codes.InvalidArgument {
		return err
	}
	cause, own := err, version.String()
	if code == codes.Unimplemented {
		if m := missingService.FindStringSubmatch(err.Error()); m != nil {
			cause = fmt.Errorf("the server lacks the API %s: it is not an agent, or one too far from juneau-top %s", m[1], own)
		} else if m := missingMethod.FindStringSubmatch(err.Error()); m != nil {
			cause = fmt.Errorf("the agent lacks the call %s: upgrade it, or use the juneau-top of its version", m[1]+m[2])
		}
	}
	if agent != "" && agent != own {
		cause = fmt.Errorf("%w (agent %s, juneau-top %s)", cause, agent, own)
	}
	return &callError{code: code, cause: cause}
}
