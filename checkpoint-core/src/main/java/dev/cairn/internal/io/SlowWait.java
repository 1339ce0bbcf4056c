package dev.cairn.internal.io;

import dev.cairn.internal.shared.Durations;
import dev.cairn.internal.task.Io;
import dev.cairn.internal.task.Workers;
import java.io.IOException;
import java.time.Duration;
import java.util.concurrent.Future;
import java.util.concurrent.ScheduledThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Logs what is being waited for, once that has taken a few seconds and then now and again. */
public final class SlowWait {
  private static final Logger log = LoggerFactory.getLogger(SlowWait.class);
  private static final int FIRST_SECONDS = 5;
  private static final int REPEAT_SECONDS = 30;
  private static final ScheduledThreadPoolExecutor TIMER =
      new ScheduledThreadPoolExecutor(1, Workers.daemons("cairn-wait"));

  static {
    TIMER.setRemoveOnCancelPolicy(true);
    TIMER.setKeepAliveTime(1, TimeUnit.SECONDS);
    TIMER.allowCoreThreadTimeOut(true);
  }

  private SlowWait() {}

  public static <T> T of(String what, Io.Call<T> wait) throws IOException {
    long start = System.nanoTime();
    Runnable say =
        () ->
            log.info(
                "Still waiting for {}, after {}",
                what,
                Durations.format(Duration.ofSeconds((System.nanoTime() - start) / 1_000_000_000)));
    Future<?> reminder =
        TIMER.scheduleWithFixedDelay(say, FIRST_SECONDS, REPEAT_SECONDS, TimeUnit.SECONDS);
    try {
      return Interrupts.during(wait);
    } finally {
      reminder.cancel(false);
    }
  }
}
