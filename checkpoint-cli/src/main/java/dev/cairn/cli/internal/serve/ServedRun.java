package dev.cairn.cli.internal.serve;

import com.fasterxml.jackson.core.JsonGenerator;
import dev.cairn.Preemption;
import dev.cairn.Ranks;
import dev.cairn.RestoreScope;
import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.RunReader;
import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import dev.cairn.cli.internal.output.JsonText;
import dev.cairn.internal.shared.FreeMemory;
import java.io.Closeable;
import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Base64;
import java.util.Deque;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.atomic.AtomicLong;
import org.jspecify.annotations.Nullable;

/** The run that {@link Server} holds open, and what each request does to it. */
final class ServedRun implements Closeable {
  private static final JsonText.Content NOTHING = JsonGenerator::writeNull;

  private record Open(
      StorageManager storage,
      Run run,
      ServedSaves saves,
      ServedSnapshots snapshots,
      ServedTrainer trainer,
      DivergedCommits divergence) {}

  private final Stores stores;
  private final Script script;
  private final ScriptsCollective collective;
  private final AtomicLong unsavedBytes;

  /** What must be closed, the last first. */
  private final Deque<Closeable> resources = new ArrayDeque<>();

  private final List<RestoreScope> restored = new ArrayList<>();
  private @Nullable Open open;

  ServedRun(Stores stores, Script script, AtomicLong unsavedBytes) {
    this.collective = new ScriptsCollective(script);
    this.unsavedBytes = unsavedBytes;
    this.stores = stores;
    this.script = script;
  }

  JsonText.Content serve(Request request, Preemption preemption) throws IOException {
    if (request.flag("preempted")) {
      preemption.request("a signal to the script");
    }
    collective.heed(request);
    String call = request.text("call");
    if (call.equals("open")) {
      return open(request, preemption);

    } else if (call.equals("close")) {
      close();
      return NOTHING;
    }
    Open now = open;
    if (now == null) {
      throw new IllegalStateException("The run is not open");
    }
    Run run = now.run();
    switch (call) {
      case "resume" -> {
        // A fallback calls this again, and only the last copy is wanted.
        Run.Loader<RestoreScope> loader =
            checkpoint -> {
              release();
              restored.add(checkpoint.restorePath());
              return restored.get(0);
            };
        return resume(now, request, loader).map(ServedRun::describe).orElse(NOTHING);
      }
      case "load" -> {
        Run.Loader<StorageMetadata> loader =
            checkpoint -> new ServedLoad(script, checkpoint).load(request, now.snapshots());
        Optional<StorageMetadata> loaded = resume(now, request, loader);
        now.snapshots().resumed();
        return array(loaded.stream().toList());
      }
      case "lay_out" -> {
        now.saves().checkIdle();
        return now.snapshots().layOut(request);
      }
      case "snapshot" -> {
        now.saves().checkIdle();
        now.snapshots().save(request);
      }
      case "begin_files" -> {
        return now.trainer().begin();
      }
      case "save_files" -> now.trainer().save(request);
      case "free_memory" -> {
        return out -> out.writeNumber(FreeMemory.bytes());
      }
      case "gather" -> {
        List<byte[]> all = run.gatherOnAllRanks(Base64.getDecoder().decode(request.text("value")));
        return out ->
            out.writeArray(
                all.stream().map(Base64.getEncoder()::encodeToString).toArray(String[]::new),
                0,
                all.size());
      }
      case "begin" -> {
        Path path = now.saves().begin(request);
        return out -> out.writeString(path.toAbsolutePath().toString());
      }
      case "list" -> {
        now.saves().await();
        RunReader reader = Run.reader(now.storage(), run.name());
        return array(request.flag("history") ? reader.history() : reader.list());
      }
      case "should_stop" -> {
        Run.Decision own = preemption.isRequested() ? Run.Decision.STOP : Run.Decision.CONTINUE;
        boolean stop = run.decideOnAllRanks(own) == Run.Decision.STOP;
        return out -> out.writeBoolean(stop);
      }
      case "wait" -> {
        Optional<StorageMetadata> last = now.saves().await();
        now.divergence().check();
        if (request.flag("mirror")) {
          run.awaitMirror();
        }
        return array(last.stream().toList());
      }
      case "record" -> run.record(request.number("step"), request.metrics());
      case "release" -> release();
      case "commit" -> now.saves().commit(script.pid());
      case "abort" -> now.saves().fail();
      case "pin" -> now.storage().pin(request.text("checkpoint"));
      case "unpin" -> now.storage().unpin(request.text("checkpoint"));
      case "add_metric" ->
          now.storage()
              .addMetric(
                  request.text("checkpoint"),
                  request.text("name"),
                  Double.parseDouble(request.text("value")));

      default -> throw new IllegalArgumentException("There is no call " + call);
    }
    return NOTHING;
  }

  static JsonText.Content array(List<StorageMetadata> checkpoints) {
    return out -> JsonText.array(out, checkpoints, JsonText::fields);
  }

  private <T extends Closeable> T own(T resource) {
    resources.push(resource);
    return resource;
  }

  private JsonText.Content open(Request request, Preemption preemption) throws IOException {
    Path file = request.optional("policy").map(Path::of).orElse(null);
    RetentionPolicy policy =
        ScriptsPolicy.of(request, () -> stores.retention(request.text("store"), file));
    StorageManager storage = own(stores.toWrite(request.text("store"), file));
    ServedSaves.Commits commits = new ServedSaves.Commits();
    Run.Builder builder =
        Run.builder(storage, request.text("name"))
            .retain(policy)
            .mustResume(request.flag("must_resume"))
            .skipDiverged(request.flag("skip_diverged"))
            .collective(collective)
            .listener(commits);
    request.seconds("tolerate_outages").ifPresent(builder::tolerateOutages);
    request.seconds("rank_timeout").ifPresent(builder::rankTimeout);
    request.seconds("grace").ifPresent(preemption::grace);
    if (request.optional("rank").isPresent()) {
      builder.ranks(Ranks.of(request.count("rank"), request.count("world_size")));
    }
    if (request.optional("mirror").isPresent()) {
      builder.mirror(own(stores.toWrite(request.text("mirror"), null)), policy);
    }
    Run run = own(builder.build());
    run.heed(preemption);
    DroppedFiles dropped =
        new DroppedFiles(
            Run.reader(storage, run.name()), run.ranks().rank(), request.seconds("rank_timeout"));
    DivergedCommits divergence = new DivergedCommits(run);
    ServedSnapshots snapshots =
        own(
            new ServedSnapshots(
                run, script, divergence, request.flag("skip_diverged"), unsavedBytes));
    ServedTrainer trainer = own(new ServedTrainer(run, divergence, unsavedBytes));
    open =
        new Open(
            storage,
            run,
            own(new ServedSaves(run, commits, dropped)),
            snapshots,
            trainer,
            divergence);
    resources.push(this::release);
    return out -> out.writeArray(new int[] {run.ranks().rank(), run.ranks().worldSize()}, 0, 2);
  }

  private static <T> Optional<T> resume(Open now, Request request, Run.Loader<T> loader)
      throws IOException {
    now.saves().await();
    Run run = now.run();
    Optional<String> id = request.optional("checkpoint");
    boolean all = request.flag("all_ranks");
    return id.isPresent()
        ? Optional.of(
            all ? run.resumeFromOnAllRanks(id.get(), loader) : run.resumeFrom(id.get(), loader))
        : all ? run.resumeOnAllRanks(loader) : run.resume(loader);
  }

  static JsonText.Content describe(RestoreScope found) {
    return out -> {
      out.writeStartArray();
      JsonText.metadata(out, found.metadata());
      out.writeString(found.path().toAbsolutePath().toString());
      out.writeEndArray();
    };
  }

  private void release() throws IOException {
    while (!restored.isEmpty()) {
      restored.remove(0).close();
    }
  }

  @Override
  public void close() throws IOException {
    open = null;
    Closeable first = resources.poll();
    if (first != null) {
      try (Closeable unused = this) {
        first.close();
      }
    }
  }
}
