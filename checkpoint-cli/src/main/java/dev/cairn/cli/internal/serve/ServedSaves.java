package dev.cairn.cli.internal.serve;

import static java.util.Objects.requireNonNull;

import dev.cairn.Draft;
import dev.cairn.Run;
import dev.cairn.RunListener;
import dev.cairn.SaveResult;
import dev.cairn.StaleWriterException;
import dev.cairn.StorageMetadata;
import dev.cairn.internal.handover.Staging;
import dev.cairn.internal.handover.WrittenFiles;
import dev.cairn.internal.shared.LocalFiles;
import java.io.Closeable;
import java.io.IOException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The saves of a script that writes files into a directory, and then says that they are complete.
 *
 * <p>The directory is usually the draft's own, so the save begins first, and waits for the script.
 * A run that tolerates outages must not depend on its store for a directory, and may need the files
 * for several tries. There the script writes to local staging, and the save begins afterwards.
 */
final class ServedSaves implements Closeable {
  private static final Logger log = LoggerFactory.getLogger(ServedSaves.class);

  private static RuntimeException unfinished() {
    return new IllegalStateException("the script did not finish its files");
  }

  /** Hears what was committed last. */
  static final class Commits implements RunListener {
    private volatile @Nullable StorageMetadata last;

    @Override
    public void saved(StorageMetadata checkpoint, Duration took) {
      last = checkpoint;
    }
  }

  /** A save whose files the script is writing: into staging, or else in place. */
  private record Block(
      Request request,
      @Nullable Staging staging,
      CompletableFuture<Path> path,
      CompletableFuture<Optional<RuntimeException>> fault) {
    Block(Request request, @Nullable Staging staging) {
      this(request, staging, new CompletableFuture<>(), new CompletableFuture<>());
    }

    /** Hands the script the draft's directory, and returns when the files in it are complete. */
    void writeInPlace(Draft draft) throws IOException {
      path.complete(request.describe(draft).path());
      Optional<RuntimeException> failure = fault.join();
      if (failure.isPresent()) {
        throw new IOException(failure.get().getMessage(), failure.get());
      }
    }

    boolean sharded() {
      return request.flag("all_ranks");
    }
  }

  private final Run run;
  private final Commits commits;
  private final DroppedFiles dropped;
  private @Nullable Block block;

  private @Nullable IOException untold;

  ServedSaves(Run run, Commits commits, DroppedFiles dropped) {
    this.dropped = dropped;

    this.run = run;
    this.commits = commits;
  }

  Path begin(Request request) throws IOException {
    abort(unfinished());
    throwUntold();
    dropped.check();
    long step = request.checkedStep();
    if (run.outageTolerance().isPresent()
        || !(request.flag("all_ranks") || run.ranks().isChief())) {
      Staging staging = Staging.open();
      block = new Block(request, staging);
      block.path().complete(staging.path());
      return staging.path();
    }
    Block begun = new Block(request, null);
    Optional<Path> directory =
        start(begun, begun::writeInPlace)
            .handle((saved, failure) -> Optional.<Path>empty())
            .applyToEither(begun.path().thenApply(Optional::of), either -> either)
            .join();
    if (directory.isEmpty()) {
      run.awaitSave();
      throw new IOException("The ranks did not all begin the save of step " + step);
    }
    block = begun;
    return directory.get();
  }

  private CompletableFuture<SaveResult> start(Block save, Run.Writer writer) throws IOException {
    long step = save.request().number("step");
    return (save.sharded()
            ? run.saveInBackgroundOnAllRanks(step, writer)
            : run.saveInBackground(step, writer))
        .toCompletableFuture();
  }

  /**
   * Ends the script's block. Whatever is wrong with its files is said now, and not at the next
   * save.
   */
  void commit(long script) throws IOException {
    Block ended = block;
    if (ended == null) {
      throw new IllegalStateException(
          "This save was given up when another began. Saves cannot be nested");
    }
    try {
      accept(ended, WrittenFiles.settle(ended.path().join(), script));
    } catch (IOException | IllegalArgumentException e) {
      fail(new IllegalArgumentException(LocalFiles.reason(e), e));
      if (untold != null) {
        if (ended.request().flag("wait")) {
          throwUntold();
        }
        return;
      }
      throw new IllegalArgumentException(
          "Step %s was not saved. %s"
              .formatted(ended.request().number("step"), LocalFiles.reason(e)),
          e);
    }
    block = null;
    ended.fault().complete(Optional.empty());
    if (ended.staging() != null) {
      send(ended);
    } else if (ended.request().flag("wait")) {
      run.awaitSave();
    }
  }

  private void accept(Block save, WrittenFiles files) throws IOException {
    if (save.sharded() && run.ranks().worldSize() > 1) {
      return;
    } else if (run.ranks().isChief()) {
      files.checkComplete();
    } else if (!files.names().isEmpty()) {
      files.checkComplete();
      dropped.add(save.request().number("step"), files.names());
    }
  }

  private void send(Block save) throws IOException {
    Path files = requireNonNull(save.staging()).path();
    Run.Writer writer = draft -> save.request().describe(draft).addAll(files);
    long step = save.request().number("step");
    CompletableFuture<?> done = CompletableFuture.completedFuture(true);
    try {
      if (save.request().flag("wait")) {
        SaveResult unused =
            save.sharded() ? run.saveOnAllRanks(step, writer) : run.save(step, writer);
      } else {
        done =
            start(
                save,
                writer.withMetrics(
                    save.request().flag("diverged") ? Map.of() : save.request().metrics()));
      }
    } finally {
      CompletableFuture<?> unused = done.handle((saved, failure) -> discard(save));
    }
  }

  private static boolean discard(@Nullable Block save) {
    try {
      if (save != null && save.staging() != null) {
        save.staging().close();
      }
    } catch (IOException e) {
      log.warn("Cannot remove a staged save: {}", LocalFiles.reason(e));
    }
    return true;
  }

  /**
   * Gives up a save whose block has raised. The other ranks are told, or they would take the next
   * for it.
   */
  void fail() throws IOException {
    fail(unfinished());
  }

  private void fail(RuntimeException why) throws IOException {
    Block ended = block;
    abort(why);
    if (ended != null
        && ended.staging() != null
        && ended.sharded()
        && run.ranks().worldSize() > 1) {
      run.awaitSave();
      Run.Writer failing =
          draft -> {
            throw why;
          };
      try {
        if (ended.request().flag("wait")) {
          run.saveOnAllRanks(ended.request().number("step"), failing);
        } else {
          CompletableFuture<?> unused = start(ended, failing);
          run.awaitSave();
        }
      } catch (IOException | RuntimeException e) {
        log.debug("The save was given up", e);
      }
    }
  }

  /** Gives up the save that the script is writing, if there is one. */
  private void abort(RuntimeException why) {
    Block ended = block;
    block = null;
    discard(ended);
    if (ended != null && ended.staging() == null) {
      ended.fault().complete(Optional.of(why));
      try {
        run.awaitSave();
      } catch (StaleWriterException e) {
        // The newer start has swept the directory, which is why the files were wrong.
        untold = e;
      } catch (IOException | RuntimeException e) {
        log.debug("The save was given up", e);
      }
    }
  }

  private void throwUntold() throws IOException {
    IOException failure = untold;
    untold = null;
    if (failure != null) {
      throw failure;
    }
  }

  /** Throws if the script is writing a save, or has yet to hear of one's failure. */
  void checkIdle() throws IOException {
    if (block != null) {
      throw new IllegalStateException("Inside a save's block, the run would wait for itself");
    }
    throwUntold();
  }

  /** Waits for every save, and returns the last that was committed. */
  Optional<StorageMetadata> await() throws IOException {
    checkIdle();

    run.awaitSave();
    dropped.check();
    return Optional.ofNullable(commits.last);
  }

  @Override
  public void close() throws IOException {
    abort(unfinished());
    await();
    dropped.checkLast();
  }
}
