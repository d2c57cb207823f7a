package auditlog

import (
	"reflect"
	"testing"
	"time"

	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/internal/run"
	souk "github.com/soukhq/souk/sdk/go"
)

// fill gives every field a value, so that one which is added to any part of a body shows in its bytes.
func fill(v reflect.Value) {
	switch v.Kind() {
	case reflect.Struct:
		if v.Type() == reflect.TypeFor[time.Time]() {
			v.Set(reflect.ValueOf(time.Unix(1, 1000).UTC()))
			return
		}
		for i := range v.NumField() {
			fill(v.Field(i))
		}
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0))
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem())
	case reflect.Map:
		v.Set(reflect.ValueOf(map[string]string{"é": "<"}))
	case reflect.String:
		v.SetString("s")
	case reflect.Bool:
		v.SetBool(true)
	case reflect.Float64:
		v.SetFloat(0.5)
	default:
		v.SetInt(1)
	}
}

func filled[T any]() (body T) {
	fill(reflect.ValueOf(&body).Elem())
	return body
}

// Stored logs are verified against these bytes. If this test fails, mend the code, or add a format.
func TestTheBodiesOfFormat1(t *testing.T) {
	const when = `"1970-01-01T00:00:01.000001Z"`
	if format != 1 || souk.ReceiptFormat != format {
		t.Errorf("the log writes the format %d, and the SDK verifies %d", format, souk.ReceiptFormat)
	}
	// Fields that are newer than the format are absent from every record that is older than they are.
	plain := filled[loggedRun]()
	plain.Waits, plain.Attempts, plain.Parent, plain.Root = nil, nil, "", ""
	plain.ToolCalls[0].Searches, plain.ToolCalls[0].RefusedFields = 0, nil
	for want, body := range map[string]any{
		`{"by":"s","child":"s","ended_at":` + when + `,"for":"s","id":"s","key":"s","opened_at":` + when + `,"request_digest":"s","result":"s","tool":"s"}`: filled[loggedWait](),

		`{"ended_at":` + when + `,"epoch":1,"host":"s","started_at":` + when + `}`: filled[loggedAttempt](),
		`{"charge":{"amount_micros":1,"commission_micros":1,"models_micros":1,"operator_tokens":1,"payout_micros":1},"created_at":` + when +
			`,"egress_denials":[{"count":1,"fix":"s","harmless":true,"host":"s","port":1,"protocol":"s","reason":"s"}],"ended_at":` + when +
			`,"exit_code":1,"host":"s","hypervisor":"s","incomplete":true,"listing":"s","listing_version":"s","publisher":"s","revocation":"s",` +
			`"run":"s","snapshot_digest":"s","started_at":` + when + `,"status":"s","tenant":"s","tool_calls":[{"decision":"s","duration_ms":0.5,` +
			`"harmless":true,"kind":"s","method":"s","model_tokens":1,"path":"s","reason":"s","scope":"s","status":1,"tenant_replaced":true,"time":` + when +
			`,"tool":"s"}],"traffic":[{"bytes_received":1,"bytes_sent":1,"connections":1,"host":"s","port":1}],"trust":"s","usage":{"cpu_ms":1,` +
			`"duration_ms":1,"egress_bytes":1,"egress_denials":1,"memory_mib_ms":1,"model_tokens":1,"peak_memory_bytes":1,"tool_calls":1},"verdict":"s"}`: plain,

		`{"charge":{"amount_micros":0,"commission_micros":0,"payout_micros":0},"created_at":"0001-01-01T00:00:00Z","egress_denials":[],"exit_code":null,` +
			`"hypervisor":"","incomplete":false,"listing":"","listing_version":"","publisher":"","run":"","snapshot_digest":"","status":"","tenant":"",` +
			`"tool_calls":[],"traffic":[],"trust":"","usage":{"cpu_ms":0,"duration_ms":0,"egress_bytes":0,"egress_denials":0,"memory_mib_ms":0,` +
			`"model_tokens":0,"peak_memory_bytes":0,"tool_calls":0},"verdict":"clean"}`: runBody(&records.Record{Run: &records.Run{}, Calls: []run.Call{}, Denials: []run.Denial{}}),

		`{"action":"s","by":"s","detail":{"\u00e9":"\u003c"},"key":"s","kind":"s","subject":"s","time":` + when + `}`: filled[loggedAction](),

		`{"logged_before":` + when + `,"runs":["s"]}`: filled[erasure](),
	} {
		if got, err := encode(body); err != nil || string(got) != want {
			t.Errorf("%T is logged as\n%s (%v), want\n%s", body, got, err, want)
		}
	}
}
