// Package event gives events their meaning and their formats: the tables of
// reasons and causes, the columns that filters select by, JSON, and a gRPC codec.
package event
