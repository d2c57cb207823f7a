package records

import (
	"fmt"
	"testing"
	"time"

	"github.com/soukhq/souk/internal/run"
)

func testFields(t *testing.T, database string) {
	s, ctx, start := open(t, database), t.Context(), now()
	refuse := func(listing string, after time.Duration, fields ...string) {
		record := &Record{Run: &Run{Identity: run.Identity{ID: "run", Listing: listing}, EndedAt: start.Add(after)}}
		record.Calls = []run.Call{{Tool: "openai", RefusedFields: fields}, {Tool: "openai", RefusedFields: fields[:1]}}
		refused := fieldCounts{}
		refused.add(record)
		must(0, s.write(ctx, func(tx transaction) error { return storeFields(ctx, tx, refused.sorted()) }))
	}
	listed := func() (all string) {
		for _, f := range must(s.Fields.List(ctx)) {
			all += fmt.Sprintf("%s %v %d/%d/%d; ", f.Field, f.Allowed, f.Calls, f.Runs, f.Listings)
		}
		return all
	}
	refuse("pub/a", 0, "wide", "narrow")
	refuse("pub/a", 0, "wide")
	refuse("pub/b", time.Hour, "wide")
	must(0, s.Fields.Allow(ctx, Policy, "openai", "ahead"))
	equal(t, "fields", listed(), "ahead true 0/0/0; wide false 6/3/2; narrow false 1/1/1; ")
	equal(t, "when one was never refused", must(s.Fields.List(ctx))[0].LastSeen.IsZero(), true)
	must(s.Fields.Forget(ctx, start.Add(time.Minute)))
	equal(t, "once the old are forgotten", listed(), "ahead true 0/0/0; wide false 2/1/1; ")

	var flood []string
	for i := range 100 {
		flood = append(flood, fmt.Sprint("f", i))
	}
	refuse("pub/c", time.Hour, flood...)
	equal(t, "rows after a flood", count(t, s, "refused_fields"), 1+maxFieldsPerRun)
}
