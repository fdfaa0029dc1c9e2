//go:build linux

package flowlog

import (
	"encoding/pem"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	collectorpb "go.opentelemetry.io/proto/otlp/collector/logs/v1"
	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	statuspb "google.golang.org/genproto/googleapis/rpc/status"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/testenv/otlptest"
)

// export starts an Exporter that hardly waits.
func export(t *testing.T, url, headersFile, caFile string) *Exporter {
	t.Helper()
	return exportEvery(t, time.Millisecond, url, headersFile, caFile)
}

func exportEvery(t *testing.T, delay time.Duration, url, headersFile, caFile string) *Exporter {
	t.Helper()
	collector, err := NewCollector(url, headersFile, caFile)
	check(t, err)
	e := NewExporter("west", "n", collector, slog.New(slog.DiscardHandler))
	e.delay = delay
	go e.Run(t.Context())
	return e
}

func (e *Exporter) writeEvents(first, end int) string {
	batch, lines := events(first, end)
	e.Write(batch)
	return lines
}

// awaitErr waits until the Exporter's error says this.
func (e *Exporter) awaitErr(t *testing.T, want string) {
	t.Helper()
	deadline := time.Now().Add(time.Minute)
	for tick := time.Tick(time.Millisecond); !strings.Contains(fmt.Sprint(e.Err()), want); <-tick {
		if time.Now().After(deadline) {
			t.Fatalf("the error is %v, want %s", e.Err(), want)
		}
	}
}

// finish closes the Exporter, and checks what has arrived and what was lost.
func (e *Exporter) finish(t *testing.T, r *otlptest.Receiver, want string, lost uint64) {
	t.Helper()
	e.Close()
	if got := r.Lines(); got != want {
		t.Errorf("got %d bytes, want %d:\n%.2000s\nwant\n%.2000s", len(got), len(want), got, want)
	}
	if e.Lost() != lost || e.Err() != nil {
		t.Errorf("lost %d events, want %d and no error: %v", e.Lost(), lost, e.Err())
	}
}

func lossLine(n uint64, stage string) string {
	return fmt.Sprintf(`{"node":"n","lost":%d,"stage":%q}`+"\n", n, stage)
}

func pairs(attributes []*commonpb.KeyValue) (all string) {
	for _, a := range attributes {
		all += a.GetKey() + "=" + a.GetValue().GetStringValue() + " "
	}
	return all
}

func TestRecordHasTheEventsTimeSeverityAndEnds(t *testing.T) {
	r := otlptest.Start(t)
	e := export(t, r.URL, "", "")
	e.Write(&nodev1.EventBatch{Events: []*nodev1.Event{
		{Time: 5, Verdict: nodev1.Verdict_VERDICT_DROP, SrcPod: "shop/w\xffb", Saddr: []byte{10, 0, 0, 1}, Daddr: []byte{10, 0, 0, 2}},
		{Time: 6, Verdict: nodev1.Verdict_VERDICT_PASS, DstPod: "shop/db"},
	}})
	e.Close()

	logs := r.Requests()[0].GetResourceLogs()[0]
	if got := pairs(logs.GetResource().GetAttributes()); !strings.HasPrefix(got, "service.name=juneau-node ") || !strings.HasSuffix(got, "k8s.cluster.name=west k8s.node.name=n ") {
		t.Errorf("the resource is %s", got)
	}
	for i, want := range []string{
		"juneau.event 5 13 WARN juneau.verdict=drop juneau.src_pod=shop/w\uFFFDb source.address=10.0.0.1 destination.address=10.0.0.2 ",
		"juneau.event 6 9 INFO juneau.verdict=pass juneau.dst_pod=shop/db ",
	} {
		record := logs.GetScopeLogs()[0].GetLogRecords()[i]
		got := fmt.Sprintf("%s %d %d %s %s", record.GetEventName(), record.GetTimeUnixNano(), record.GetSeverityNumber(), record.GetSeverityText(), pairs(record.GetAttributes()))
		if got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

func TestEventsShareARequestWhichCloseSendsAtOnce(t *testing.T) {
	r := otlptest.Start(t)
	e := exportEvery(t, time.Hour, r.URL, "", "")
	e.Write(&nodev1.EventBatch{Losses: []*nodev1.Loss{{Stage: nodev1.LossStage_LOSS_STAGE_RATE_LIMIT, Count: 9}}})
	e.finish(t, r, lossLine(9, "rate_limit")+e.writeEvents(0, 2)+e.writeEvents(2, 5), 0)
	if n := len(r.Requests()); n != 1 {
		t.Errorf("%d requests, want 1", n)
	}
}

func TestOutageLosesOnlyWhatTheQueueCannotHoldAndSaysSo(t *testing.T) {
	r := otlptest.Start(t)
	r.Answer(http.StatusServiceUnavailable, &statuspb.Status{Message: "short of memory"})
	e := export(t, r.URL, "", "")
	kept := []string{e.writeEvents(0, 1)}
	e.awaitErr(t, `503: "short of memory"`)
	for i := 1; e.Lost() == 0; i += 500 {
		if lines := e.writeEvents(i, i+500); e.Lost() == 0 {
			kept = append(kept, lines)
		}
	}
	if size := e.waiting(); size > queueBytes || size < queueBytes-requestBytes {
		t.Errorf("%d bytes wait, want nearly %d", size, queueBytes)
	}
	e.awaitErr(t, "short of memory")

	r.Answer(http.StatusOK, nil)
	e.Close()
	// A request that was under way may have come before the loss.
	before, after, told := strings.Cut(r.Lines(), lossLine(500, "otlp"))
	if want := strings.Join(kept, ""); !told || before+after != want || e.Lost() != 500 || e.Err() != nil {
		t.Errorf("got %d bytes, want %d; lost %d events, want 500; told: %t; error: %v", len(before+after), len(want), e.Lost(), told, e.Err())
	}
	if n := len(r.Requests()); n < queueBytes/requestBytes/2 {
		t.Errorf("the whole queue went in %d requests", n)
	}
}

func TestCloseCutsAWaitShort(t *testing.T) {
	r := otlptest.Start(t)
	r.Answer(http.StatusServiceUnavailable, nil)
	e := exportEvery(t, time.Hour, r.URL, "", "")
	lines := e.writeEvents(0, requestBytes/300) // A full request does not wait.
	e.awaitErr(t, "503")
	r.Answer(http.StatusOK, nil)
	e.finish(t, r, lines, 0)
}

func TestRefusedEventsAreCountedAndNotSentAgain(t *testing.T) {
	for _, status := range []int{http.StatusBadRequest, http.StatusUnauthorized, http.StatusTemporaryRedirect} {
		r := otlptest.Start(t)
		r.Answer(status, &statuspb.Status{Message: "no\x1b[2J"})
		e := export(t, r.URL, "", "")
		e.writeEvents(0, 3)
		e.awaitErr(t, fmt.Sprintf(`%d: "no\x1b[2J"`, status))
		r.Answer(http.StatusOK, nil)
		e.finish(t, r, lossLine(3, "otlp")+e.writeEvents(3, 4), 3)
	}
}

func TestPartialSuccessLosesOnlyTheRejected(t *testing.T) {
	r := otlptest.Start(t)
	r.Answer(http.StatusOK, &collectorpb.ExportLogsServiceResponse{PartialSuccess: &collectorpb.ExportLogsPartialSuccess{RejectedLogRecords: 2, ErrorMessage: "too old"}})
	e := export(t, r.URL, "", "")
	first := e.writeEvents(0, 5)
	e.awaitErr(t, `rejected 2 records: "too old"`)
	r.Answer(http.StatusOK, &collectorpb.ExportLogsServiceResponse{PartialSuccess: &collectorpb.ExportLogsPartialSuccess{ErrorMessage: "only a warning"}})
	e.finish(t, r, first+lossLine(2, "otlp")+e.writeEvents(5, 6), 2)
}

func TestEventsWaitUntilTheFilesOfTheSecretAreRight(t *testing.T) {
	r := otlptest.StartTLS(t)
	headers, ca := filepath.Join(t.TempDir(), "headers"), filepath.Join(t.TempDir(), "ca.crt")
	replace := func(path, content string) {
		check(t, os.WriteFile(path+".new", []byte(content), 0o600))
		check(t, os.Rename(path+".new", path))
	}
	e := export(t, r.URL, headers, ca)
	lines := e.writeEvents(0, 2)
	e.awaitErr(t, "read the headers")
	replace(headers, "X-Tenant: a\nBearer secret\n")
	e.awaitErr(t, "headers:2 is no header")
	replace(headers, "X-Tenant: a\r\n\nAuthorization: Bearer one\n")
	e.awaitErr(t, "read the CA")
	replace(ca, "")
	e.awaitErr(t, "no PEM certificate")
	r.Answer(http.StatusTooManyRequests, nil)
	replace(ca, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: r.Certificate().Raw})))
	e.awaitErr(t, "429")
	r.Answer(http.StatusOK, nil)
	e.awaitErr(t, "<nil>")
	if h := r.Header(); h.Get("X-Tenant") != "a" || h.Get("Authorization") != "Bearer one" {
		t.Errorf("the headers are %v", h)
	}

	replace(headers, "Authorization: Bearer two")
	e.finish(t, r, lines+e.writeEvents(2, 3), 0)
	if got := r.Header().Get("Authorization"); got != "Bearer two" {
		t.Errorf("after the rotation the header is %q", got)
	}
}

func TestUnknownCertificateGetsNothingAndTheErrorHidesTheURLsQuery(t *testing.T) {
	r := otlptest.StartTLS(t)
	e := export(t, r.URL+"?key=secret", "", "")
	e.writeEvents(0, 1)
	e.awaitErr(t, "unknown authority")
	if r.Header() != nil || strings.Contains(e.Err().Error(), "secret") {
		t.Errorf("the server saw %v, and the error is %v", r.Header(), e.Err())
	}
}

func TestRetryAfterIsHeededWithinABound(t *testing.T) {
	tomorrow := time.Now().Add(24 * time.Hour).UTC().Format(http.TimeFormat)
	for value, want := range map[string]time.Duration{"": 0, "soon": 0, "7": 7 * time.Second, "86400": longestRetryAfter, tomorrow: longestRetryAfter} {
		got := judge(&http.Response{StatusCode: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {value}}}, nil)
		if !got.again || got.after != want {
			t.Errorf("%q gives %+v, want another try after %s", value, got, want)
		}
	}
}

func TestCollectorsURL(t *testing.T) {
	for address, want := range map[string]string{
		"http://c.example:4318":       "http://c.example:4318/v1/logs",
		"https://c.example/":          "https://c.example/v1/logs",
		"https://c.example/otlp/logs": "https://c.example/otlp/logs",
		"c.example:4318":              "want a URL",
		"grpc://c.example":            "want a URL",
		"https://me:secret@c.example": "holds credentials",
	} {
		c, err := NewCollector(address, "", "")
		if c.url != want && !strings.Contains(fmt.Sprint(err), want) || strings.Contains(fmt.Sprint(err), "secret") {
			t.Errorf("%s gives %q and %v, want %s", address, c.url, err, want)
		}
	}
}
