package pool_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"testing"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/pool"
)

func ExampleParseConfig() {
	cfg, err := pool.ParseConfig(`
		# As they stood in a Spring Boot application
		spring.activemq.pool.max-connections = 2
		spring.activemq.pool.idle-timeout = 90s
	`)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(cfg)
	// Output:
	// version=1
	// max-connections=2
	// idle-timeout=1m30s
}

func TestConfigFromEnvReadsSettingsAndRefusesSlips(t *testing.T) {
	t.Setenv("BROKERPOOL_MAX_CONNECTIONS", "7")
	if cfg, err := pool.ConfigFromEnv(); err != nil || cfg.MaxConnections != 7 {
		t.Errorf("got %v, %v; want 7 connections", cfg, err)
	}
	t.Setenv("BROKERPOOL_IDLE_TIMOUT", "1s")
	if _, err := pool.ConfigFromEnv(); !errors.Is(err, pool.ErrInvalid) {
		t.Errorf("got %v; want ErrInvalid", err)
	}
}

func TestConfigIsAnObjectInJSON(t *testing.T) {
	want := pool.Config{CacheLevel: cachelevel.Session, MaxConnections: 3}
	raw, err := json.Marshal(want)
	if err != nil || raw[0] != '{' {
		t.Fatalf("got %s, %v; want an object", raw, err)
	}
	var got pool.Config
	if err := json.Unmarshal(raw, &got); err != nil || got != want {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
}
