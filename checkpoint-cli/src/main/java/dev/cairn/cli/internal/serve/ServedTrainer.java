package dev.cairn.cli.internal.serve;

import static java.util.Objects.requireNonNull;

import dev.cairn.Run;
import dev.cairn.SaveResult;
import dev.cairn.cli.internal.output.JsonText;
import dev.cairn.internal.handover.Staging;
import dev.cairn.internal.shared.FreeMemory;
import dev.cairn.internal.shared.LocalFiles;
import java.io.Closeable;
import java.io.IOException;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The saves of {@code cairn.transformers} and {@code cairn.lightning}. Each gets a local directory,
 * and a slot of shared memory if one is free. The trainer's own code then makes its files there.
 */
final class ServedTrainer implements Closeable {
  private static final Logger log = LoggerFactory.getLogger(ServedTrainer.class);

  private final Run run;
  private final DivergedCommits divergence;
  private final AtomicLong unsavedBytes;
  private final @Nullable SharedMemory[] slots = new SharedMemory[2];
  private final Set<Integer> busySlots = ConcurrentHashMap.newKeySet();
  private @Nullable Staging begun;

  ServedTrainer(Run run, DivergedCommits divergence, AtomicLong unsavedBytes) {
    this.run = run;
    this.divergence = divergence;
    this.unsavedBytes = unsavedBytes;
  }

  JsonText.Content begin() throws IOException {
    close();
    divergence.checkBeforeSave();

    int slot =
        IntStream.range(0, slots.length).filter(n -> !busySlots.contains(n)).findFirst().orElse(-1);
    Staging staging = Staging.open();
    begun = staging;
    return out -> {
      out.writeStartObject();
      out.writeStringField("directory", staging.path().toAbsolutePath().toString());
      out.writeNumberField("slot", slot);
      out.writeNumberField("free", FreeMemory.bytes());
      out.writeEndObject();
    };
  }

  void save(Request request) throws IOException {
    long step = request.checkedStep();
    Save save = new Save(request, requireNonNull(begun));
    begun = null;
    try {
      save.files.open();
      Run.Writer writer =
          save.files.withMetrics(request.flag("diverged") ? Map.of() : request.metrics());
      if (!request.flag("wait")) {
        var unused =
            run.saveInBackgroundOnAllRanks(step, writer)
                .whenComplete((result, failure) -> save.end(result));
        return;
      }
      save.end(run.saveOnAllRanks(step, writer));
    } catch (IOException | RuntimeException e) {
      save.end(null);
      throw e;
    }
    divergence.check();
  }

  /** Removes the directory of a save that the script has given up. */
  @Override
  public void close() throws IOException {
    if (begun != null) {
      begun.close();
      begun = null;
    }
  }

  private final class Save {
    final Request request;
    final Staging staging;
    final int slot;
    final TrainerFiles files;

    Save(Request request, Staging staging) throws IOException {
      this.request = request;
      this.staging = staging;
      slot = request.list("held").isEmpty() ? -1 : request.count("slot");
      if (slot >= 0) {
        slots[slot] = SharedMemory.of(request, slots[slot]);
        busySlots.add(slot);
      }
      files = new TrainerFiles(request, slot < 0 ? null : slots[slot]);
      unsavedBytes.addAndGet(request.number("bytes"));
    }

    void end(@Nullable SaveResult result) {
      if (result != null) {
        result.metadata().ifPresent(saved -> divergence.committed(request.number("step"), saved));
      }
      busySlots.remove(slot);
      unsavedBytes.addAndGet(-request.number("bytes"));
      try (staging) {
        files.close();
      } catch (IOException e) {
        log.warn("Cannot remove a staged save: {}", LocalFiles.reason(e));
      }
    }
  }
}
