package dev.cairn.cli.internal.serve;

import com.fasterxml.jackson.core.JsonGenerator;
import dev.cairn.Checkpoint;
import dev.cairn.RestoreScope;
import dev.cairn.Run;
import dev.cairn.RunFollower;
import dev.cairn.RunReader;
import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import dev.cairn.cli.internal.output.JsonText;
import java.io.Closeable;
import java.io.IOException;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.stream.Stream;

/** What {@link Server} does for a script that looks at a store, and opens no run. */
final class ServedStore implements Closeable {
  /**
   * A script that waits for a checkpoint gets its turn this often, for signals and other threads.
   */
  private static final Duration TURN = Duration.ofMillis(500);

  private final Stores stores;
  private final Map<String, StorageManager> opened = new HashMap<>();

  /** What the script has borrowed, by the names that it has given. */
  private final Map<String, RestoreScope> directories = new HashMap<>();

  private final Map<String, RunFollower> followers = new HashMap<>();

  ServedStore(Stores stores) {
    this.stores = stores;
  }

  static boolean serves(Request request) {
    return request.text("call").startsWith("store.");
  }

  JsonText.Content serve(Request request) throws IOException {
    for (String loan : request.words("returned")) {
      giveBack(loan);
    }
    return switch (request.text("call")) {
      case "store.command" -> command(request);
      case "store.list" -> list(request);
      case "store.restore" -> restore(request);
      case "store.follow" -> follow(request);
      case "store.give_back" -> JsonGenerator::writeNull;
      default -> throw new IllegalArgumentException("There is no call " + request.text("call"));
    };
  }

  private StorageManager storage(Request request) throws IOException {
    String store = request.text("store");
    StorageManager storage = opened.get(store);
    if (storage == null) {
      storage = stores.toRead(store);
      opened.put(store, storage);
    }
    return storage;
  }

  private JsonText.Content command(Request request) {
    Stores.Output output = stores.run(request.words("arguments"));
    return out -> {
      out.writeStartObject();
      out.writeStringField("result", output.result());
      out.writeStringField("notes", output.notes());
      if (output.failure() != null) {
        Server.failure(output.failure()).write(out);
      }
      out.writeEndObject();
    };
  }

  private JsonText.Content list(Request request) throws IOException {
    StorageManager storage = storage(request);
    Optional<String> name = request.optional("name");
    if (name.isEmpty()) {
      return ServedRun.array(storage.list());
    }
    RunReader reader = Run.reader(storage, name.get());
    List<StorageMetadata> found = request.flag("history") ? reader.history() : reader.list();
    if (found.isEmpty() && request.flag("must_exist")) {
      stores.checkRun(storage, name.get());
    }
    return ServedRun.array(found);
  }

  private JsonText.Content restore(Request request) throws IOException {
    String metric = request.optional("metric").orElse(null);
    RestoreScope scope =
        stores.restore(
            storage(request),
            request.text("checkpoint"),
            request.optional("name").orElse(null),
            metric,
            metric == null ? null : request.mode());
    directories.put(request.text("loan"), scope);
    return ServedRun.describe(scope);
  }

  /** Gives the next checkpoint, none if it has not come yet, or null if the run has ended. */
  private JsonText.Content follow(Request request) throws IOException {
    RunFollower follower = followers.get(request.text("loan"));
    if (follower == null) {
      // An evaluator may start before its job has made the store.
      if (!opened.containsKey(request.text("store"))) {
        opened.put(request.text("store"), stores.toWrite(request.text("store"), null));
      }
      RunReader reader = Run.reader(storage(request), request.text("name"));
      follower =
          request
              .optional("metric")
              .map(metric -> reader.followBest(metric, request.mode()))
              .orElseGet(reader::follow);
      request.seconds("until_idle").ifPresent(follower::untilIdle);
      followers.put(request.text("loan"), follower);
    }
    List<StorageMetadata> next = follower.poll(TURN).map(Checkpoint::metadata).stream().toList();
    return follower.hasEnded() ? JsonGenerator::writeNull : ServedRun.array(next);
  }

  private void giveBack(String loan) throws IOException {
    Optional.ofNullable(followers.remove(loan)).ifPresent(RunFollower::close);
    RestoreScope scope = directories.remove(loan);
    if (scope != null) {
      scope.close();
    }
  }

  @Override
  public void close() throws IOException {
    followers.values().forEach(RunFollower::close);
    for (Closeable each :
        Stream.<Closeable>concat(directories.values().stream(), opened.values().stream())
            .toList()) {
      each.close();
    }
  }
}
