package inference

import "testing"

func check(route *Route, fields string) error {
	request, err := route.Parse([]byte(`{"model":"m",` + fields + `}`))
	if err != nil {
		return err
	}
	if err := request.Check(Grant{Fields: []string{"top_k"}}); err != nil {
		return err
	}
	_, _, err = new(Memory).Resolve(request, false, 0)
	return err
}

func content(part string) string {
	return `[{"role":"user","content":[` + part + `]}]`
}

func toolAddition(definition string) string {
	return `{"type":"tool_addition","tool":{"type":"tool_definition","definition":` + definition + `}}`
}

func TestWaysAroundTheEgressRulesAreRefused(t *testing.T) {
	for route, requests := range map[*Route][]string{
		chat: {
			`"web_search_options":{}`, `"plugins":[{"id":"web"}]`, `"Tools":[]`, `"tools":[{"type":"web_search"}]`, `"tools":{}`,
			`"tools":[{"type":"function","Type":"web_search"}]`, `"tools":[{"type":"web_search","type":"function"}]`,
			`"messages":` + content(`{"type":"image_url","image_url":{"url":"https://x.test/?secret"}}`),
			`"messages":` + content(`{"type":"image_url","image_url":"x.test/a"}`),
			`"messages":` + content(`{"type":"image_url","image_url":{"URL":"x.test/a"}}`),
			`"messages":` + content(`{"type":"video","video":[" https://x.test"]}`),
			`"messages":` + content(`{"type":"file","file":{"file_data":"https://x.test"}}`),
			`"messages":` + content(`{"type":"file","file":{"file_id":"file-1"}}`),
			`"messages":` + content(`{"type":"image_url","image_url":null,"uuid":"another-tenants"}`),
			`"max_tokens":-1`, `"max_tokens":0`, `"max_tokens":"9"`, `"max_tokens":1e30`, `"n":1000`, `"stream":1`,
		},
		responses: {
			`"background":true`, `"conversation":"conv_1"`, `"prompt":{"id":"pmpt_1"}`,
			`"tools":[{"type":"mcp","server_url":"https://x.test"}]`, `"tools":[{"type":"code_interpreter"}]`,
			`"tools":[{"type":"shell","environment":{"type":"container_auto"}}]`, `"tools":[{"type":"shell","environment":{"type":"local","Type":"container_auto"}}]`,
			`"tools":[{"type":"tool_search"}]`, `"tools":[{"type":"video_read","execution":"server"}]`,
			`"input":[{"type":"shell_call","environment":{"type":"container_reference","container_id":"cntr_1"}}]`,
			`"tools":[{"type":"namespace","tools":[{"type":"web_search"}]}]`,
			`"input":[{"type":"additional_tools","tools":[{"type":"web_search"}]}]`,
			`"input":[{"id":"msg_1"}]`, `"input":[{"type":"item_reference","id":"msg_1"}]`,
			`"input":` + content(`{"type":"input_file","file_url":"https://x.test"}`),
			`"input":[{"type":"function_call_output","output":[{"type":"input_image","image_url":"https://x.test"}]}]`,
		},
		messages: {
			`"diagnostics":{"previous_message_id":"msg_other"}`, `"thread":{"type":"create"}`, `"fallbacks":"default"`,
			`"mcp_servers":[]`, `"container":"c"`, `"tools":[{"type":"web_fetch_20250910"}]`, `"tools":[{"type":["x"]}]`,
			`"messages":` + content(toolAddition(`{"type":"web_fetch_20250910","name":"web_fetch"}`)),
			`"messages":` + content(`{"type":"compaction","tool_changes":[`+toolAddition(`{"type":"code_execution_20250825"}`)+`]}`),
			`"messages":` + content(`{"type":"tool_result","content":[{"type":"document","source":{"type":"url","url":"https://x.test"}}]}`),
		},
	} {
		for _, fields := range requests {
			if check(route, fields) == nil {
				t.Errorf("%s accepted %s", route.Path, fields)
			}
		}
	}
}

func TestOrdinaryRequestsPass(t *testing.T) {
	for route, requests := range map[*Route][]string{
		chat: {
			`"top_k":5,"web_search_options":null`,
			`"tools":[{"type":"function","function":{"name":"get","parameters":{"properties":{"URL":{},"file_id":{}}}}}]`,
			`"messages":[{"role":"user","content":"https://x.test is down"}]`,
			`"messages":[{"role":"assistant","annotations":[{"url_citation":{"url":"https://x.test"}}],"tool_calls":[{"function":{"arguments":"{\"url\":\"https://x.test\"}"}}]}]`,
			`"messages":` + content(`{"type":"image_url","image_url":{"url":"data:image/png;base64,AAAA"}}`),
		},
		responses: {
			`"tools":[{"type":"shell"},{"type":"shell","environment":{"type":"local","skills":[]}},{"type":"tool_search","execution":"client"},{"type":"video_read","execution":"client"}]`,
			`"input":[{"type":"tool_search_call","execution":"client","arguments":{"Query":"https://x.test"}}]`,
			`"background":false,"input":"https://x.test","instructions":"https://x.test"`,
			`"input":[{"type":"function_call_output","call_id":"c","output":"https://x.test"}]`,
		},
		messages: {
			`"tools":[{"name":"get","input_schema":{}},{"type":"bash_20250124","name":"bash"}]`,
			`"tools":[{"type":"computer_toolset_20260801"},{"type":"browser_toolset_20260801"},{"type":"wait_20261101","name":"wait"}]`,
			`"messages":` + content(toolAddition(`{"name":"get","input_schema":{"additionalProperties":false}}`)),
			`"messages":` + content(`{"type":"tool_result","content":[{"type":"browser_state","tabs":[{"url":"https://x.test"}]}]}`),
			`"messages":` + content(`{"type":"tool_use","input":{"url":"https://x.test","Tools":1}}`),
			`"messages":` + content(`{"type":"document","source":{"type":"text","data":"https://x.test"}}`),
		},
	} {
		for _, fields := range requests {
			if err := check(route, fields); err != nil {
				t.Errorf("%s refused %s: %v", route.Path, fields, err)
			}
		}
	}
}
