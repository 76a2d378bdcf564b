package otelpool_test

import (
	"context"
	"fmt"
	"log"

	sdk "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/brokerpool/brokerpool/driver/stompdriver"
	"github.com/brokerpool/brokerpool/pool"
	"github.com/brokerpool/brokerpool/pool/otelpool"
)

func Example() {
	ctx := context.Background()
	connector, err := stompdriver.New("stomp://127.0.0.1:61613", stompdriver.Config{})
	if err != nil {
		log.Fatal(err)
	}
	f, err := pool.New(connector, pool.Config{})
	if err != nil {
		log.Fatal(err)
	}

	// A program would use its exporter's reader, or leave MeterProvider out to
	// use the global one.
	reader := sdk.NewManualReader()
	metrics, err := otelpool.ObserveFactory(f, otelpool.Config{
		Name:          "orders",
		MeterProvider: sdk.NewMeterProvider(sdk.WithReader(reader)),
	})
	if err != nil {
		log.Fatal(err)
	}

	var collected metricdata.ResourceMetrics
	if err := reader.Collect(ctx, &collected); err != nil {
		log.Fatal(err)
	}
	fmt.Println(collected.ScopeMetrics[0].Metrics[0].Name)

	fmt.Println(f.Close(ctx), metrics.Unregister())
	// Output:
	// brokerpool.resource.count
	// <nil> <nil>
}
