package dev.cairn.internal.request;

import java.util.concurrent.TimeUnit;

/** Lets a warning that would repeat for as long as an outage lasts through every 30 seconds. */
public final class Throttle {
  private static final long NANOS = TimeUnit.SECONDS.toNanos(30);

  private long last = System.nanoTime() - NANOS;

  public synchronized boolean admits() {
    long now = System.nanoTime();
    boolean due = now - last >= NANOS;
    last = due ? now : last;
    return due;
  }
}
