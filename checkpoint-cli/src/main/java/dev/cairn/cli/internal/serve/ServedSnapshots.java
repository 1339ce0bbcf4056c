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
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicLong;
import org.jspecify.annotations.Nullable;

/**
 * The saves of {@code cairn.torch.State}. Once the run has admitted one, the script is asked to
 * copy its tensors into shared memory, and the files are written from there.
 */
final class ServedSnapshots implements Closeable {
  /** Training must stop, because a commit has shown that its weights are not finite. */
  static final class DivergedException extends IOException {
    private static final long serialVersionUID = 1L;

    DivergedException(String checkpoint) {
      super(
          ("The weights of %s are not finite. It is marked as diverged, and a restart resumes the newest"
                  + " finite checkpoint. Change something, such as the learning rate, or the job diverges again."
                  + " For a model that holds NaN on purpose, give the run skip_diverged=False")
              .formatted(checkpoint));
    }
  }

  private final Run run;
  private final Script script;
  private final SnapshotWriter writer;
  private final AtomicLong unsavedBytes;
  private final @Nullable SharedMemory[] slots = new SharedMemory[2];

  /** The last commit that has diverged. */
  private volatile String diverged = "";

  private final Set<String> told = new HashSet<>(Set.of(""));
  private @Nullable SnapshotLayout layout;
  private long leftOut = -1;

  /**
   * Starts with no layout.
   *
   * @param unsavedBytes counts the snapshots that are taken and not yet committed
   */
  ServedSnapshots(Run run, Script script, boolean findsDivergence, AtomicLong unsavedBytes) {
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
    if (run.outageTolerance().isEmpty()) {
      run.awaitSave();
      checkFinite();
    } else {
      // The ranks hear of a commit at different moments, and must stop at the same save.
      for (byte[] theirs : run.gatherOnAllRanks(diverged.getBytes(UTF_8))) {
        checkFinite(new String(theirs, UTF_8));
      }
    }
    Save save = new Save(request, requireNonNull(layout));
    leftOut = -1;
    try {
      if (request.flag("wait")) {
        save.outcome.complete(run.saveOnAllRanks(step, save));
        checkFinite();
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

  /** Throws, once, if a commit has diverged. */
  void checkFinite() throws DivergedException {
    checkFinite(diverged);
  }

  private void checkFinite(String checkpoint) throws DivergedException {
    if (told.add(checkpoint)) {
      throw new DivergedException(checkpoint);
    }
  }

  /** The script has gone back to a checkpoint, so what it saved before no longer stops it. */
  void resumed() {
    diverged = "";
    leftOut = -1;
  }

  @Override
  public void close() throws IOException {
    checkFinite();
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
        if (checkpoint.diverged()) {
          diverged = "step %s (%s)".formatted(request.number("step"), checkpoint.storageId());
        }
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
