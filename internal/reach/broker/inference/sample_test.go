package inference

import (
	"strings"
	"testing"
)

func TestASampleHasTheFormThatTheRequestDemands(t *testing.T) {
	const (
		schema = `{"type":"object","required":["city","risk","tags","note"],"$defs":{"risk":{"type":"integer","minimum":3}},"properties":{` +
			`"city":{"type":"string"},"risk":{"$ref":"#/$defs/risk"},"tags":{"type":"array","minItems":1,"items":{"enum":["a","b"]}},` +
			`"note":{"anyOf":[{"$ref":"#"},{"type":"null"}]},"extra":{"type":"string"}}}`
		filled = `{"city":"Hi","note":null,"risk":3,"tags":["a"]}`
		cycle  = `{"$ref":"#/$defs/a","$defs":{"a":{"type":"array","minItems":100,"items":{"$ref":"#/$defs/a"}}}}`
	)
	quoted := strings.ReplaceAll(filled, `"`, `\"`)
	for _, c := range []struct {
		route        *Route
		fields, want string
	}{
		{chat, `"tools":[{"type":"function","function":{"name":"search"}}]`, `"content":"Hi"`},
		{chat, `"response_format":{"type":"json_schema","json_schema":{"schema":` + schema + `}}`, `"content":"` + quoted},
		{chat, `"tools":[{"type":"function","function":{"name":"final_answer","parameters":` + schema + `}},{"type":"function","function":{"name":"search"}}]`, quoted + `","name":"final_answer"`},
		{responses, `"text":{"format":{"schema":` + schema + `}}`, `"text":"` + quoted},
		{responses, `"tool_choice":"required","tools":[{"type":"function","name":"search"},{"type":"function","name":"Report"}]`, `"name":"Report"`},
		{messages, `"tool_choice":{"type":"tool","name":"a"},"tools":[{"name":"a","input_schema":` + schema + `},{"name":"b"}]`, `"input":` + filled + `,"name":"a"`},
		{messages, `"output_config":{"format":{"schema":` + cycle + `}}`, `"text":"[[[`},
	} {
		request, err := Find(BasePath(c.route.API) + c.route.Path).Parse([]byte(`{"model":"m",` + c.fields + `}`))
		if err != nil {
			t.Fatal(err)
		}
		if got, _, err := request.Answer([]byte(`{"sample": "Hi"}`)); !strings.Contains(string(got), c.want) || len(got) > 10_000 {
			t.Errorf("%s:\ngot %.600s (%v)\nwant %s", c.fields, got, err, c.want)
		}
	}
}
