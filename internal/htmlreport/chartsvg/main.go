// Command chartsvg saves one chart of a report's page as a picture of its own,
// as the page's "Save SVG" link does:
//
//	brokerpool bench sessions --html report.html
//	go run ./internal/htmlreport/chartsvg <report.html >docs/sessions.svg
package main

import (
	"flag"
	"io"
	"log"
	"os"

	"github.com/brokerpool/brokerpool/internal/htmlreport"
)

func main() {
	log.SetFlags(0)
	n := flag.Int("n", 1, "which chart, counting from 1")
	flag.Parse()
	page, err := io.ReadAll(os.Stdin)
	if err != nil {
		log.Fatal(err)
	}
	charts, err := htmlreport.Charts(page)
	if err != nil {
		log.Fatal(err)
	}
	if *n < 1 || *n > len(charts) {
		log.Fatalf("there is no chart %d: the page has %d", *n, len(charts))
	}
	if _, err := os.Stdout.Write(charts[*n-1]); err != nil {
		log.Fatal(err)
	}
}
