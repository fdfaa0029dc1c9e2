package kubeaccess

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/streaming/pkg/httpstream"

	"github.com/juneau-top/juneau-top/internal/install"
)

// maxComplaint bounds what is read of the kubelet's reason for a failure.
const maxComplaint = 4 << 10

// forward connects to the agent's port in a Pod. No port is opened on this machine.
func (a *api) forward(ctx context.Context, pod string) (net.Conn, error) {
	session, err := a.upgrade(ctx, pod)
	if err != nil {
		return nil, a.explain(err, forwardPort)
	}
	stop := context.AfterFunc(ctx, func() { session.Close() })
	data, greeted, err := openPort(session)
	if !stop() {
		return nil, fmt.Errorf("the agent in Pod %s did not answer in time", pod)
	}
	if err != nil {
		session.Close()
		return nil, fmt.Errorf("forward a port to Pod %s: %w", pod, err)
	}
	// A pipe has the deadlines that gRPC sets, and the streams lack. The end of
	// either direction closes the pipe, and with it the other and the session.
	near, far := net.Pipe()
	go func() {
		defer far.Close()
		_, _ = io.Copy(far, greeted) // gRPC reports the end.
	}()
	go func() {
		defer session.Close()
		defer far.Close()
		_, _ = io.Copy(data, far)
	}()
	return near, nil
}

// upgrade tries WebSocket, which proxies let through, and then SPDY, which older
// API servers need.
func (a *api) upgrade(ctx context.Context, pod string) (httpstream.Connection, error) {
	url := a.core.Post().Namespace(install.Namespace).Resource("pods").Name(pod).SubResource("portforward").Timeout(0).URL()
	config, status := rest.CopyConfig(a.config), 0
	// The dialers take no context, and SPDY's keeps only the text of a failure.
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(request *http.Request) (*http.Response, error) {
			response, err := next.RoundTrip(request.WithContext(ctx))
			if err == nil {
				status = response.StatusCode
			}
			return response, err
		})
	})
	webSocket, err := portforward.NewSPDYOverWebsocketDialerForStreaming(url, config)
	if err != nil {
		return nil, err
	}
	transport, upgrader, err := spdy.RoundTripperFor(config)
	if err != nil {
		return nil, err
	}
	plain := spdy.NewDialerForStreaming(upgrader, &http.Client{Transport: transport}, http.MethodPost, url)
	session, _, err := portforward.NewFallbackDialerForStreaming(webSocket, plain, func(err error) bool {
		return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err)
	}).Dial(portforward.PortForwardProtocolV1Name)
	if err != nil && status >= http.StatusBadRequest {
		failure := apierrors.NewGenericServerResponse(status, http.MethodPost, corev1.Resource("pods"), pod, "", 0, false)
		failure.ErrStatus.Message = strings.TrimPrefix(err.Error(), "unable to upgrade connection: ")
		return nil, failure
	}
	return session, err
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

// openPort returns once the agent has sent its first bytes, as a gRPC server does unasked:
// until then nothing tells an open port from a closed one.
func openPort(session httpstream.Connection) (io.Writer, io.Reader, error) {
	open := func(kind string) (httpstream.Stream, error) {
		headers := http.Header{}
		headers.Set(corev1.StreamType, kind)
		headers.Set(corev1.PortHeader, strconv.Itoa(install.AgentPort))
		headers.Set(corev1.PortForwardRequestIDHeader, "0")
		return session.CreateStream(headers)
	}
	complaints, err := open(corev1.StreamTypeError)
	if err != nil {
		return nil, nil, err
	}
	data, err := open(corev1.StreamTypeData)
	if err != nil {
		return nil, nil, err
	}
	// An unread stream would hold up the session's others.
	complaint := make(chan string, 1)
	go func() {
		text, _ := io.ReadAll(io.LimitReader(complaints, maxComplaint)) // What came is all there is to show.
		complaint <- string(text)
		if len(text) > 0 {
			session.Close()
		}
	}()
	greeted := bufio.NewReader(data)
	if _, err := greeted.Peek(1); err == nil {
		return data, greeted, nil
	}
	switch text := <-complaint; {
	case strings.Contains(text, "connection refused"):
		return nil, nil, fmt.Errorf("no agent listens on port %d", install.AgentPort)
	case text == "":
		return nil, nil, errors.New("the connection was closed")
	default:
		return nil, nil, errors.New(text)
	}
}
