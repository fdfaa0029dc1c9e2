package recording

import (
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client/recording/recordpb"
	"github.com/juneau-top/juneau-top/internal/filter"
	"github.com/juneau-top/juneau-top/internal/maptable"
)

// dumpRecord returns the function that makes a record of a table of the named map.
func dumpRecord(name string) func(*maptable.Table) *recordpb.Record {
	return func(table *maptable.Table) *recordpb.Record {
		dump := &recordpb.Dump{Map: name}
		if table != nil {
			dump.Parts = selectRows(table, nil, 0)
		}
		return &recordpb.Record{Body: &recordpb.Record_Dump{Dump: dump}}
	}
}

// answerDump filters a snapshot as its node would have filtered the map.
func answerDump(node string, parts maptable.Parts, request *nodev1.DumpMapRequest) (maptable.Parts, error) {
	table, err := maptable.Read(node, &parts)
	if err != nil {
		return nil, status.Error(codes.DataLoss, err.Error())
	}
	wanted, err := filter.Parse(table.Columns, request.GetFilters()...)
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	return selectRows(table, wanted, request.GetLimit()), nil
}

// selectRows encodes the rows that match. The result is cut if the table was,
// since rows that it lacks may have matched too.
func selectRows(table *maptable.Table, wanted *filter.Filter, limit uint32) maptable.Parts {
	var parts maptable.Parts
	out := maptable.NewWriter(&nodev1.DumpHeader{
		Map: table.Map, Epoch: table.Epoch, Time: table.Time.UnixNano(), MonotonicNs: uint64(table.Monotonic),
	}, parts.Send)
	summary := &nodev1.DumpSummary{Total: uint32(table.Total), Cut: table.Cut}
	for i := range table.Rows {
		if !wanted.Match(&table.Rows[i]) {
			continue
		}
		if summary.Matched++; limit != 0 && summary.Matched > limit {
			summary.Cut = true
		} else {
			_ = out.Write(&table.Rows[i]) // Parts.Send never fails.
		}
	}
	if int(summary.Matched) == len(table.Rows) && len(table.Rows) > 0 {
		summary.Matched = uint32(table.Matched)
	}
	_ = out.Close(summary)
	return parts
}
