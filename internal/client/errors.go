package client

import (
	"errors"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/juneau-top/juneau-top/internal/text"
)

// callError is a failed call in an operator's words. It keeps its gRPC code.
type callError struct {
	code  codes.Code
	cause error
}

func (e *callError) Error() string              { return e.cause.Error() }
func (e *callError) Unwrap() error              { return e.cause }
func (e *callError) GRPCStatus() *status.Status { return status.New(e.code, e.Error()) }

// plain strips "rpc error: code = …" from an error.
func plain(err error) error {
	s, ok := status.FromError(err)
	if _, done := errors.AsType[*callError](err); err == nil || done || !ok {
		return err
	}
	message := s.Message()
	switch {
	case s.Code() == codes.DeadlineExceeded:
		message = "the agent did not answer in time"
	case s.Code() == codes.Unavailable && !strings.Contains(message, "tls:") && strings.Contains(message, "error reading from server"):
		message = "the agent closed the connection"
	case s.Code() == codes.Unavailable:
		if quoted, ok := strings.CutPrefix(message, `connection error: desc = "`); ok {
			message = strings.TrimPrefix(strings.TrimSuffix(quoted, `"`), "transport: ")
		}
	}
	return &callError{code: s.Code(), cause: errors.New(message)}
}

// Refusal marks a Tunnel's error as one that trying again would not fix.
func Refusal(err error) error { return &callError{code: codes.PermissionDenied, cause: err} }

// IsBadRequest reports whether a node refused what it was asked, such as a filter
// with an unknown column, so that asking again is of no use.
func IsBadRequest(err error) bool { return status.Code(err) == codes.InvalidArgument }

// NodeError is the failure of one node.
type NodeError struct {
	Node string
	Err  error
}

func (e *NodeError) Error() string { return e.Node + ": " + e.Err.Error() }
func (e *NodeError) Unwrap() error { return e.Err }

// summarize turns the failures of every node asked into one error. A cause that
// they all share is given once.
func summarize(failures []*NodeError) error {
	if len(failures) == 0 {
		return nil
	}
	first := failures[0]
	shared := true
	all := make([]error, len(failures))
	for i, f := range failures {
		shared = shared && f.Err.Error() == first.Err.Error()
		all[i] = f
	}
	if shared && (len(failures) > 1 || errors.Is(first, errNeedRoot) || status.Code(first.Err) != codes.Unavailable) {
		return first.Err
	}
	return nodeErrors(all)
}

type nodeErrors []error

func (e nodeErrors) Unwrap() []error { return e }

func (e nodeErrors) Error() string {
	const shown = 3
	s := text.Join(e[:min(len(e), shown)], "; ", error.Error)
	if len(e) > shown {
		s += "; …"
	}
	return s
}
