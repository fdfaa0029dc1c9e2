//go:build linux

package flowlog

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	logspb "go.opentelemetry.io/proto/otlp/logs/v1"
	resourcepb "go.opentelemetry.io/proto/otlp/resource/v1"
	"google.golang.org/protobuf/proto"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/install/version"
)

const serviceName = "juneau-node"

func newResource(cluster, node string) *resourcepb.Resource {
	return &resourcepb.Resource{Attributes: attributes(
		attribute("service.name", serviceName), attribute("service.version", version.String()),
		attribute("k8s.cluster.name", cluster), attribute("k8s.node.name", node),
	)}
}

// encode returns a request with these records, or nothing if there are none. LogsData is encoded
// as ExportLogsServiceRequest is, whose package would bring a gRPC gateway into the agent.
func encode(resource *resourcepb.Resource, records []*logspb.LogRecord) ([]byte, error) {
	if len(records) == 0 {
		return nil, nil
	}
	return proto.Marshal(&logspb.LogsData{ResourceLogs: []*logspb.ResourceLogs{{
		Resource:  resource,
		ScopeLogs: []*logspb.ScopeLogs{{Scope: &commonpb.InstrumentationScope{Name: serviceName}, LogRecords: records}},
	}}})
}

// eventRecords returns a record for each event. Its body is the flow log's line,
// and its attributes repeat what a collector would route by.
func eventRecords(node string, events []*nodev1.Event) (records []*logspb.LogRecord) {
	var line []byte
	now := time.Now().UnixNano()
	for _, e := range events {
		severity := logspb.SeverityNumber_SEVERITY_NUMBER_INFO
		if v := e.GetVerdict(); v == nodev1.Verdict_VERDICT_DROP || v == nodev1.Verdict_VERDICT_AUDIT || event.IsFault(e) {
			severity = logspb.SeverityNumber_SEVERITY_NUMBER_WARN
		}
		line = event.AppendEvent(line[:0], node, e)
		record := newRecord("juneau.event", severity, e.GetTime(), now, line)
		record.Attributes = attributes(
			attribute("juneau.verdict", event.VerdictName(e.GetVerdict())), attribute("juneau.cause", event.CauseName(e.GetCause())),
			attribute("juneau.src_pod", e.GetSrcPod()), attribute("juneau.dst_pod", e.GetDstPod()),
			attribute("source.address", address(e.GetSaddr())), attribute("destination.address", address(e.GetDaddr())),
		)
		records = append(records, record)
	}
	return records
}

func lossRecords(node string, list []*nodev1.Loss) (records []*logspb.LogRecord) {
	now := time.Now().UnixNano()
	for _, loss := range list {
		records = append(records, newRecord("juneau.loss", logspb.SeverityNumber_SEVERITY_NUMBER_WARN, now, now, event.AppendLoss(nil, node, loss)))
	}
	return records
}

func newRecord(name string, severity logspb.SeverityNumber, happened, observed int64, line []byte) *logspb.LogRecord {
	return &logspb.LogRecord{
		EventName: name, TimeUnixNano: uint64(happened), ObservedTimeUnixNano: uint64(observed), Body: textValue(string(line)),
		SeverityNumber: severity, SeverityText: strings.TrimPrefix(severity.String(), "SEVERITY_NUMBER_"),
	}
}

// attributes leaves out those without a value.
func attributes(all ...*commonpb.KeyValue) []*commonpb.KeyValue {
	return slices.DeleteFunc(all, func(a *commonpb.KeyValue) bool { return a.GetValue().GetStringValue() == "" })
}

func attribute(key, value string) *commonpb.KeyValue {
	return &commonpb.KeyValue{Key: key, Value: textValue(value)}
}

// textValue replaces invalid UTF-8, for which protobuf would refuse the whole batch.
func textValue(s string) *commonpb.AnyValue {
	return &commonpb.AnyValue{Value: &commonpb.AnyValue_StringValue{StringValue: strings.ToValidUTF8(s, "\uFFFD")}}
}

func address(b []byte) string {
	if addr, ok := netip.AddrFromSlice(b); ok {
		return addr.String()
	}
	return ""
}
