// Describe prints the API's OpenAPI description, from which scripts/clients generates types.
package main

import (
	"log"
	"os"

	"github.com/soukhq/souk/gateway/internal/api"
)

func main() {
	description, err := api.Description()
	if err == nil {
		_, err = os.Stdout.Write(description)
	}
	if err != nil {
		log.Fatal(err)
	}
}
