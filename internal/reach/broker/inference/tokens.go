package inference

// Tokens are a call's, by the kinds that providers price apart. None is counted twice.
type Tokens struct {
	Input, CachedInput, CacheWrite, Output int64
	// Searches are the provider's of the web, which have a price of their own, and are no part of Total.
	Searches int64
}

// Total is what counts against a budget.
func (t Tokens) Total() int64 { return t.allInput() + t.Output }

func (t Tokens) allInput() int64 { return t.Input + t.CachedInput + t.CacheWrite }

// usage is a provider's count, in any of the APIs.
type usage struct {
	Prompt     int64 `json:"prompt_tokens"`
	Completion int64 `json:"completion_tokens"`
	Total      int64 `json:"total_tokens"`
	Input      int64 `json:"input_tokens"`
	Output     int64 `json:"output_tokens"`
	// OpenAI's counts of the cache are part of the input, and Anthropic's are not.
	PromptDetails cacheDetails `json:"prompt_tokens_details"`
	InputDetails  cacheDetails `json:"input_tokens_details"`
	CacheCreation int64        `json:"cache_creation_input_tokens"`
	CacheRead     int64        `json:"cache_read_input_tokens"`
	// Iterations lists Anthropic's passes over the prompt. The counts above leave out one that compacts it.
	Iterations  []usage `json:"iterations"`
	ServerTools struct {
		Searches int64 `json:"web_search_requests"`
	} `json:"server_tool_use"`
}

type cacheDetails struct {
	Read    int64 `json:"cached_tokens"`
	Written int64 `json:"cache_write_tokens"`
}

func bounded(count int64) int64 { return max(0, min(count, maxCount)) }

func (u *usage) tokens() Tokens {
	input := bounded(max(u.Input, u.Prompt))
	read := min(input, bounded(max(u.PromptDetails.Read, u.InputDetails.Read)))
	written := min(input-read, bounded(max(u.PromptDetails.Written, u.InputDetails.Written)))
	t := Tokens{Input: input - read - written, CachedInput: read, CacheWrite: written, Output: bounded(max(u.Output, u.Completion))}
	t.Searches = bounded(u.ServerTools.Searches)
	if read+written == 0 { // A proxy may give the same tokens in both styles.
		t.CachedInput, t.CacheWrite = bounded(u.CacheRead), bounded(u.CacheCreation)
	}
	return t
}

// merged keeps the larger of each count, since a stream's counts are running totals.
func (u *usage) merged(earlier Tokens, hasOutput bool) Tokens {
	var passes Tokens
	for _, iteration := range u.Iterations {
		passes = combine(passes, iteration.tokens(), func(a, b int64) int64 { return bounded(a + b) })
	}
	larger := func(a, b int64) int64 { return max(a, b) }
	t := combine(combine(u.tokens(), passes, larger), earlier, larger)
	if u.Prompt > 0 && u.tokens().Total() >= earlier.Total() { // A chat's count is whole, and only its last may split off the cache.
		t = u.tokens()
	}
	// Some providers count reasoning only in the total.
	if rest := bounded(u.Total) - t.Total(); rest > 0 && hasOutput {
		t.Output += rest
	} else if rest > 0 {
		t.Input += rest
	}
	return t
}

func combine(a, b Tokens, with func(int64, int64) int64) Tokens {
	return Tokens{with(a.Input, b.Input), with(a.CachedInput, b.CachedInput), with(a.CacheWrite, b.CacheWrite), with(a.Output, b.Output), with(a.Searches, b.Searches)}
}
