//go:build linux

package flowlog

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/juneau-top/juneau-top/internal/install/version"
)

const (
	protobufType   = "application/x-protobuf"
	requestTimeout = 30 * time.Second
	// longestRetryAfter bounds the wait that a collector can ask for, and longestAnswer what is read of its answer.
	longestRetryAfter, longestAnswer = 5 * time.Minute, 64 << 10
)

// Collector is an OTLP/HTTP endpoint. Its files are read for each request, so they may be replaced at any time.
type Collector struct {
	url, headersFile, caFile string

	// transport trusts roots, which is what caFile last held.
	transport *http.Transport
	roots     []byte
	zip       *gzip.Writer
}

// NewCollector checks the URL, and adds OTLP's path for logs if it has none. The files are
// optional: headersFile has a "Name: value" on each line, and caFile replaces the system's roots.
func NewCollector(address, headersFile, caFile string) (Collector, error) {
	// No error quotes the URL, which may hold a secret.
	u, err := url.Parse(address)
	switch {
	case err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https":
		return Collector{}, errors.New("want a URL such as https://collector.example:4318")
	case u.User != nil:
		return Collector{}, errors.New("the URL holds credentials: put an Authorization header in the file of headers")
	case caFile != "" && u.Scheme != "https":
		return Collector{}, errors.New("a CA is given, but the URL does not start with https")
	case u.Path == "" || u.Path == "/":
		u.Path = "/v1/logs"
	}
	return Collector{url: u.String(), headersFile: headersFile, caFile: caFile}, nil
}

// outcome is what became of a request.
type outcome struct {
	// err is nil if every record was taken. If some were, rejected counts the others.
	err      error
	rejected uint64
	// again says that the request may succeed later, and after how long the collector asks to wait.
	again bool
	after time.Duration
}

// post sends an encoded request. It follows no redirect, which would show the headers to another server.
func (c *Collector) post(ctx context.Context, records []byte) outcome {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	request, err := c.newRequest(ctx, records)
	if err == nil {
		err = c.trust()
	}
	if err != nil {
		return outcome{err: err, again: true}
	}
	response, err := c.transport.RoundTrip(request)
	if err != nil {
		return outcome{err: err, again: true}
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(io.LimitReader(response.Body, longestAnswer)) // The status has decided. The body only explains.
	return judge(response, body)
}

func (c *Collector) newRequest(ctx context.Context, records []byte) (*http.Request, error) {
	if c.zip == nil {
		c.zip = gzip.NewWriter(nil)
	}
	var body bytes.Buffer
	c.zip.Reset(&body)
	_, err := c.zip.Write(records)
	if err := errors.Join(err, c.zip.Close()); err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.url, &body)
	if err != nil {
		return nil, err
	}
	if c.headersFile != "" {
		if request.Header, err = readHeaders(c.headersFile); err != nil {
			return nil, err
		}
	}
	request.Header.Set("Content-Type", protobufType)
	request.Header.Set("Content-Encoding", "gzip")
	request.Header.Set("User-Agent", serviceName+"/"+version.String())
	return request, nil
}

func readHeaders(path string) (http.Header, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("read the headers: %w", err)
	}
	header := http.Header{}
	for i, line := range strings.Split(string(data), "\n") {
		name, value, found := strings.Cut(strings.TrimSpace(line), ":")
		switch {
		case name == "" && !found:
		case found && httpguts.ValidHeaderFieldName(name) && httpguts.ValidHeaderFieldValue(value):
			header.Add(name, strings.TrimSpace(value))
		default:
			return nil, fmt.Errorf(`%s:%d is no header: want "Name: value"`, path, i+1)
		}
	}
	return header, nil
}

// trust makes the transport, and makes it anew when the CA's file has changed.
func (c *Collector) trust() (err error) {
	var roots []byte
	if c.caFile != "" {
		if roots, err = os.ReadFile(c.caFile); err != nil {
			return fmt.Errorf("read the CA: %w", err)
		}
	}
	if c.transport != nil && bytes.Equal(roots, c.roots) {
		return nil
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if c.caFile != "" {
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(roots) {
			return fmt.Errorf("%s holds no PEM certificate", c.caFile)
		}
	}
	c.close()
	c.transport, c.roots = &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: config, IdleConnTimeout: time.Minute}, roots
	return nil
}

func (c *Collector) close() {
	if c.transport != nil {
		c.transport.CloseIdleConnections()
	}
}

// judge reads an answer as OTLP prescribes: only four statuses are worth another try.
func judge(response *http.Response, body []byte) outcome {
	isProtobuf := strings.HasPrefix(response.Header.Get("Content-Type"), protobufType)
	if response.StatusCode/100 == 2 {
		if rejected, why := partialSuccess(body); isProtobuf && rejected > 0 {
			return outcome{rejected: rejected, err: fmt.Errorf("the collector rejected %d records: %.200q", rejected, why)}
		}
		return outcome{}
	}

	why := strings.TrimSpace(string(body))
	if status := new(statuspb.Status); isProtobuf && proto.Unmarshal(body, status) == nil {
		why = status.GetMessage()
	}
	result := outcome{err: fmt.Errorf("the collector answered %d: %.200q", response.StatusCode, cmp.Or(why, http.StatusText(response.StatusCode)))}
	switch response.StatusCode {
	case http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		result.again, result.after = true, retryAfter(response.Header.Get("Retry-After"))
	}
	return result
}

// retryAfter reads the header of that name, which holds seconds or a date.
func retryAfter(value string) (after time.Duration) {
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil {
		after = time.Duration(seconds) * time.Second
	} else if date, err := http.ParseTime(value); err == nil {
		after = time.Until(date)
	}
	return min(after, longestRetryAfter)
}

// partialSuccess reads an ExportLogsServiceResponse, whose only field holds a count and a message.
func partialSuccess(response []byte) (rejected uint64, why []byte) {
	partial, _ := protowire.ConsumeBytes(field(response, 1))
	rejected, _ = protowire.ConsumeVarint(field(partial, 1))
	why, _ = protowire.ConsumeBytes(field(partial, 2))
	return rejected, why
}

// field returns the encoded value of a message's field, or nil.
func field(message []byte, want protowire.Number) []byte {
	for {
		number, _, n := protowire.ConsumeField(message)
		if n < 0 {
			return nil
		}
		if number == want {
			return message[protowire.SizeTag(number):n]
		}
		message = message[n:]
	}
}
