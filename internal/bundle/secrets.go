package bundle

import (
	"bytes"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// secretPaths are where tools keep credentials. Each matches whole names, in lower case, at any depth, and covers all that a folder holds.
var secretPaths = regexp.MustCompile(`(^|/)(` + strings.Join([]string{
	`(\.ssh|\.aws|\.azure|\.gnupg|\.kube|\.oci|\.config/(gcloud|gh|souk))/.*`,
	`[._]netrc`, `\.(pypirc|pgpass|my\.cnf|git-credentials|vault-token|htpasswd|boto|s3cfg|dockercfg|terraformrc|databrickscfg|dev\.vars)`,
	`\.docker/config\.json`, `\.?huggingface/token`, `kubeconfig`, `id_(rsa|dsa|ecdsa|ed25519)(_sk)?`,
	`\.?(credentials?|secrets?)(\.(json|ya?ml|toml|ini|cfg|conf|txt|csv|tfrc\.json))?`,
	`token\.(json|pickle|txt)`, `(client_secret|service[-_]?account)[^/]*\.json`, `[^/]*[-_.]credentials\.json`,
	`[^/]*\.(env|key|p12|pfx|jks|keystore|ppk|kdbx|tfvars|tfstate|tfstate\.backup)`,
}, "|") + `)$`)

// secretTexts are credentials that can be told from other text. Each begins with a literal, which makes the search fast.
var secretTexts = []struct {
	what    string
	pattern *regexp.Regexp
}{
	// The body must follow, since libraries hold the header alone. It may be escaped, or quoted line by line.
	{"a private key", regexp.MustCompile(`PRIVATE KEY(?: BLOCK)?-----(?:[\s"'+,]|\\[rn]|[\w-]+: [^\n\\]*)*[A-Za-z0-9+/]{40,}`)},
	{"a private key", regexp.MustCompile(`AGE-SECRET-KEY-1[0-9A-Z]{58}`)},
	{"a Souk API key", regexp.MustCompile(`souk_[a-z2-7]{52}`)},
	{"a model provider's key", regexp.MustCompile(`sk-(?:(?:ant|proj|svcacct|admin)-[\w-]{60,}|or-v1-[0-9a-f]{64}|[A-Za-z0-9]{20}T3BlbkFJ[A-Za-z0-9]{20})`)},
	{"an AWS secret key", regexp.MustCompile(`secret_access_key` + awsValue)},
	{"an AWS secret key", regexp.MustCompile(`SECRET_ACCESS_KEY` + awsValue)},
	{"a Google OAuth secret", regexp.MustCompile(`GOCSPX-[\w-]{28}`)},
	{"a GitHub token", regexp.MustCompile(`gh[pousr]_[A-Za-z0-9]{36}`)},
	{"a GitHub token", regexp.MustCompile(`github_pat_\w{80,}`)},
	{"a GitLab token", regexp.MustCompile(`glpat-[\w-]{20,}`)},
	{"a Slack token", regexp.MustCompile(`xox[abp]-\d{8,}-[\w-]{24,}`)},
	{"a Stripe key", regexp.MustCompile(`k_live_[A-Za-z0-9]{24,}`)},
	{"an npm token", regexp.MustCompile(`npm_[A-Za-z0-9]{36}\b`)},
	{"a PyPI token", regexp.MustCompile(`pypi-AgE[\w-]{50,}`)},
	{"a Hugging Face token", regexp.MustCompile(`hf_[A-Za-z]{34}\b`)},
}

const awsValue = `["']?\s*[=:]\s*["']?[A-Za-z0-9+/]{40}`

var (
	// notSecret matches what has a secret's form: the key of AWS's manuals, and Stripe's publishable one.
	notSecret = regexp.MustCompile(`EXAMPLEKEY|^pk_live_`)
	// urlPassword is looked for only in installers' files: elsewhere it is as a rule an example. It may not be a ${VARIABLE}.
	urlPassword = regexp.MustCompile(`://[^\s/:@"']*:[^\s/@"'$][^\s/@"']*@`)
	// registryLogin is a line of npm's or Yarn's settings that gives a credential, even in a comment.
	registryLogin = regexp.MustCompile(`(?im)^(?:.*[ \t:#;"'])?(?:_auth|_authToken|_password|key|npmAuthToken|npmAuthIdent)["']?[ \t]*[=: ][ \t=]*["']?[^\s$"'=].*\n?`)

	registryFiles  = []string{".npmrc", ".yarnrc", ".yarnrc.yml"}
	installerFiles = regexp.MustCompile(`^(pip\.(conf|ini)|uv\.toml|yarn\.lock|pipfile|\.(gitconfig|gitmodules|condarc))$`)
	// dependencyFiles are the installers' files that a build reads.
	dependencyFiles = regexp.MustCompile(`^((requirements|constraints).*\.txt|pyproject\.toml|(uv|poetry)\.lock|package(-lock)?\.json|npm-shrinkwrap\.json)$`)
	// testFiles can be left out without breaking the agent, and often hold a key that guards nothing.
	testFiles      = regexp.MustCompile(`(^|/)(tests?/|__tests__/|testdata/|test_[^/]*$)|[._](test|spec)\.\w+$`)
	codeExtensions = []string{".py", ".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".cts", ".tsx", ".go", ".sh"}
)

// findSecret names a credential in a file's text, and gives its line.
func findSecret(name string, data []byte) (what string, line int) {
	lineAt := func(offset int) int { return 1 + bytes.Count(data[:offset], []byte("\n")) }
	for _, secret := range secretTexts {
		for _, at := range secret.pattern.FindAllIndex(data, -1) {
			if !isPlaceholder(data[at[0]:at[1]]) && !notSecret.Match(data[max(at[0]-1, 0):at[1]]) {
				return secret.what, lineAt(at[0])
			}
		}
	}
	if base := strings.ToLower(path.Base(name)); installerFiles.MatchString(base) || dependencyFiles.MatchString(name) || dependencyFiles.MatchString(base) {
		if at := urlPassword.FindIndex(data); at != nil {
			return "a password in a URL", lineAt(at[0])
		}
	}
	return "", 0
}

var (
	// settingsFiles leaves out what bundlers write, where any word may be assigned anything.
	settingsFiles = regexp.MustCompile(`(^|/)\.?[^./]*$|\.(json|ya?ml|toml|ini|cfg|conf|properties|txt|local|py|sh)$`)
	// passwordSetting ends with the value, which may not be a ${VARIABLE} or a <placeholder>.
	passwordSetting = regexp.MustCompile(`(?i)(?:password|passwd|secret|token|(?:api|secret|access)[-_]?key)["']?[ \t]*[=:][ \t]*["']?([^\s"'$<{\[(][^\s"',(]{5,})|://[^\s/:@"']*:([^\s/@"'$][^\s/@"']{5,})@`)
)

// findPassword is findSecret for a file of settings that git ignores, where a key's name is evidence enough.
func findPassword(name string, data []byte) (what string, line int) {
	if !settingsFiles.MatchString(strings.ToLower(name)) {
		return "", 0
	}
	for _, at := range passwordSetting.FindAllSubmatchIndex(data, -1) {
		// A word alone is as a rule a label or a translation, and a number an id.
		value := data[max(at[2], at[4]):max(at[3], at[5])]
		if bytes.ContainsFunc(value, unicode.IsDigit) && bytes.ContainsFunc(value, unicode.IsLetter) {
			return "a password", 1 + bytes.Count(data[:at[0]], []byte("\n"))
		}
	}
	return "", 0
}

// isPlaceholder reports whether a match ends in too few different characters to be random, as ghp_xxxx… does.
func isPlaceholder(match []byte) bool {
	const tail, leastDistinct = 20, 7
	return len(slices.Compact(slices.Sorted(slices.Values(match[len(match)-tail:])))) < leastDistinct
}

// withoutLogins returns npm's or Yarn's settings less their credentials.
func withoutLogins(settings []byte) []byte {
	return urlPassword.ReplaceAll(registryLogin.ReplaceAll(settings, nil), []byte("://"))
}
