package dev.cairn.cli.internal.serve;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;

import dev.cairn.Draft;
import dev.cairn.LiveState;
import dev.cairn.Run;
import dev.cairn.SaveResult;
import dev.cairn.StorageMetadata;
import dev.cairn.cli.internal.output.JsonText;
import dev.cairn.internal.shared.ChecksItsWeights;
import dev.cairn.internal.shared.FreeMemory;
import dev.cairn.tensors.internal.handover.HeldFamily;
import dev.cairn.tensors.internal.handover.SnapshotLayout;
import dev.cairn.tensors.internal.handover.SnapshotWriter;
import java.io.Closeable;
import java.io.IOException;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicLong;
import org.jspecify.annotations.Nullable;

/**
 * The saves of {@code cairn.torch.State}. Once the run has admitted one, the script is asked to
 * copy its tensors into shared memory, and the files are written from there.
 */
final class ServedSnapshots implements Closeable {
  private final Run run;
  private final DivergedCommits divergence;
  private final Script script;
  private final SnapshotWriter writer;
  private final AtomicLong unsavedBytes;
  private final @Nullable SharedMemory[] slots = new SharedMemory[2];

  private @Nullable SnapshotLayout layout;
  private long leftOut = -1;

  /**
   * Starts with no layout.
   *
   * @param unsavedBytes counts the snapshots that are taken and not yet committed
   */
  ServedSnapshots(
      Run run,
      Script script,
      DivergedCommits divergence,
      boolean findsDivergence,
      AtomicLong unsavedBytes) {
    this.divergence = divergence;
    this.run = run;
    this.script = script;
    this.writer = new SnapshotWriter(findsDivergence);
    this.unsavedBytes = unsavedBytes;
  }

  /** Plans the next snapshots, and tells the script where to put each tensor. */
  JsonText.Content layOut(Request request) throws IOException {
    List<HeldFamily> families = request.list("families").stream().map(TensorJson::family).toList();
    SnapshotLayout planned = new SnapshotLayout(run, families, SharedMemory.HEADER_BYTES);
    layout = planned;
    return out -> {
      out.writeStartObject();
      out.writeNumberField("size", planned.bytes());
      out.writeArrayFieldStart("offsets");
      for (HeldFamily family : families) {
        for (HeldFamily.Part part : family.parts()) {
          out.writeNumber(planned.offsetOf(family, part));
        }
      }
      out.writeEndArray();
      out.writeEndObject();
    };
  }

  /** Hands out the memory of a slot, which the script may have enlarged. */
  SharedMemory memory(int slot, Request answer) throws IOException {
    SharedMemory memory = SharedMemory.of(answer, slots[slot]);
    slots[slot] = memory;
    return memory;
  }

  void save(Request request) throws IOException {
    long step = request.checkedStep();
    divergence.checkBeforeSave();
    Save save = new Save(request, requireNonNull(layout));
    leftOut = -1;
    try {
      if (request.flag("wait")) {
        save.outcome.complete(run.saveOnAllRanks(step, save));
        divergence.check();
      } else {
        CompletableFuture<SaveResult> result =
            run.saveInBackgroundOnAllRanks(step, save).toCompletableFuture();
        leftOut = save.copy == null ? step : -1;
        var unused = result.whenComplete((saved, failure) -> save.outcome.complete(saved));
      }
    } catch (IOException | RuntimeException e) {
      save.outcome.complete(null);
      throw e;
    }
  }

  /** The script has gone back to a checkpoint, so a save that was left out no longer matters. */
  void resumed() {
    divergence.resumed();
    leftOut = -1;
  }

  @Override
  public void close() throws IOException {
    divergence.check();
    if (leftOut >= 0) {
      throw new IOException(
          "The last save, of step %s, was left out because the store did not keep up. Give a job's last save wait=True"
              .formatted(leftOut));
    }
  }

  private final class Save implements LiveState, ChecksItsWeights {
    final Request request;
    final SnapshotLayout files;
    final CompletableFuture<@Nullable SaveResult> outcome = new CompletableFuture<>();
    @Nullable Copy copy;

    Save(Request request, SnapshotLayout files) {
      this.request = request;
      this.files = files;
    }

    @Override
    public Map<String, Double> metrics() {
      return request.metrics();
    }

    /** The script has made room for the first snapshot, or else has raised an error. */
    @Override
    public boolean reserve(int slot) throws IOException {
      return slot == 0
          || script
              .ask("reserve", out -> out.writeNumberField("free", FreeMemory.bytes()))
              .flag("reserved");
    }

    @Override
    public Copy snapshot(int slot) throws IOException {
      Request answer = script.ask("copy", out -> out.writeNumberField("slot", slot));
      copy = new Copy(this, memory(slot, answer), answer.number("snapshot"));
      unsavedBytes.addAndGet(files.bytes());
      var unused = outcome.thenAccept(this::ended);
      return copy;
    }

    private void ended(@Nullable SaveResult result) {
      unsavedBytes.addAndGet(-files.bytes());
      StorageMetadata checkpoint = result == null ? null : result.metadata().orElse(null);
      if (checkpoint != null) {
        writer.committed(checkpoint.storageId());
        divergence.committed(request.number("step"), checkpoint);
      }
    }

    /** A save in the foreground comes after all others, so the first slot is free. */
    @Override
    public void write(Draft draft) throws IOException {
      (copy != null ? copy : snapshot(0)).write(draft);
    }
  }

  private final class Copy implements Run.Writer, ChecksItsWeights {
    final Save save;
    final SharedMemory memory;
    final long number;

    Copy(Save save, SharedMemory memory, long number) {
      this.save = save;
      this.memory = memory;
      this.number = number;
    }

    @Override
    public void write(Draft draft) throws IOException {
      save.request.describe(draft).framework("pytorch").format("safetensors");
      memory.await(number, script);
      writer.write(save.files, memory, draft);
      for (Map.Entry<String, String> file : save.request.texts("files").entrySet()) {
        draft.write(file.getKey(), file.getValue().getBytes(UTF_8));
      }
    }
  }
}
