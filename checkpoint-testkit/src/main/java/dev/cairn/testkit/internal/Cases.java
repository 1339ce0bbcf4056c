package dev.cairn.testkit.internal;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.cairn.Checkpoint;
import dev.cairn.Ranks;
import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.SaveResult;
import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import dev.cairn.StorageOptions;
import dev.cairn.StoreScope;
import dev.cairn.internal.shared.LocalFiles;
import dev.cairn.spi.Backend;
import dev.cairn.testkit.Blobs;
import dev.cairn.testkit.FaultyBackend;
import java.io.IOException;
import java.io.InputStream;
import java.nio.channels.Channels;
import java.nio.channels.ReadableByteChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Random;
import java.util.Set;
import java.util.TreeMap;
import java.util.concurrent.Callable;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.CyclicBarrier;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import java.util.function.Predicate;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;

/** What each group of the contract works with: one root, and any number of processes on it. */
@Timeout(value = 5, unit = TimeUnit.MINUTES)
abstract class Cases {
  static final int BLOCK = 4 << 20;
  static final String STATE = "state.bin";

  private final Callable<Backend> factory;
  private final List<StorageManager> managers = new CopyOnWriteArrayList<>();

  Backend backend;
  StorageManager storage;
  Path temporary;

  Cases(Callable<Backend> factory) {
    this.factory = factory;
  }

  @BeforeEach
  void open(@TempDir Path directory) throws Exception {
    temporary = directory;
    backend = factory.call();
    storage = process(view());
  }

  @AfterEach
  void close() throws IOException {
    for (StorageManager manager : managers) {
      manager.close();
    }
    try (Backend used = backend) {
      used.delete(Blobs.keys(used, ""));
    }
    Path staging = temporary.resolve("staging");
    if (Files.exists(staging)) {
      assertEquals(Map.of(), contents(staging), "what was left in staging");
    }
  }

  FaultyBackend view() {
    return FaultyBackend.over(backend);
  }

  StorageManager process(FaultyBackend view) {
    StorageManager manager =
        StorageManager.of(
            view, StorageOptions.defaults().withStagingDirectory(temporary.resolve("staging")));
    managers.add(manager);
    return manager;
  }

  static Predicate<FaultyBackend.Operation> on(FaultyBackend.Kind kind, String keyEnding) {
    return operation -> operation.kind() == kind && operation.key().endsWith(keyEnding);
  }

  static Run run(StorageManager storage, RetentionPolicy policy) throws IOException {
    return Run.builder(storage, "job").ranks(Ranks.single()).retain(policy).build();
  }

  /** Saves a checkpoint whose one file tells its step, and returns the id. */
  static String save(Run run, long step) throws IOException {
    return idOf(run.save(step, draft -> draft.write(STATE, utf8("step " + step))));
  }

  static String idOf(SaveResult result) {
    return result.metadata().orElseThrow().storageId();
  }

  static String stateOf(Checkpoint checkpoint) throws IOException {
    return new String(checkpoint.readAllBytes(STATE), UTF_8);
  }

  /** Returns what a new start of the job would resume. */
  Optional<String> resumed() throws IOException {
    try (Run run = run(storage, RetentionPolicy.keepAll())) {
      return run.resume(Cases::stateOf);
    }
  }

  StorageMetadata store(String id) throws IOException {
    try (StoreScope scope = storage.storePath(id)) {
      return scope.write(STATE, utf8(id)).commit();
    }
  }

  List<String> listed() throws IOException {
    return storage.list().stream().map(StorageMetadata::storageId).toList();
  }

  List<Long> steps() throws IOException {
    return storage.list().stream().map(checkpoint -> checkpoint.step().orElseThrow()).toList();
  }

  /** Returns all that is in the root, checkpoint or not, other than the claims. */
  Set<String> inRoot() throws IOException {
    return backend.children("").stream()
        .filter(name -> !name.equals("_writers/"))
        .map(name -> name.replace("/", ""))
        .collect(Collectors.toSet());
  }

  static byte[] utf8(String text) {
    return text.getBytes(UTF_8);
  }

  static byte[] noise(int size) {
    byte[] bytes = new byte[size];
    new Random(size).nextBytes(bytes);
    return bytes;
  }

  static byte[] drain(ReadableByteChannel channel) throws IOException {
    try (InputStream in = Channels.newInputStream(channel)) {
      return in.readAllBytes();
    }
  }

  /** Returns a tree as names and text, where a directory ends in a slash and has no text. */
  static Map<String, String> contents(Path directory) throws IOException {
    Map<String, String> contents = new TreeMap<>();
    try (Stream<Path> paths = Files.walk(directory)) {
      for (Path path : paths.skip(1).toList()) {
        boolean folder = Files.isDirectory(path);
        contents.put(
            LocalFiles.nameOf(directory, path) + (folder ? "/" : ""),
            folder ? "" : Files.readString(path));
      }
    }
    return contents;
  }

  static void populate(Path directory, Map<String, String> contents) throws IOException {
    for (Map.Entry<String, String> item : contents.entrySet()) {
      Path path = directory.resolve(item.getKey());
      if (item.getKey().endsWith("/")) {
        Files.createDirectories(path);
      } else {
        Files.createDirectories(requireNonNull(path.getParent()));
        Files.writeString(path, item.getValue());
      }
    }
  }

  static void assertMentions(Throwable thrown, String... parts) {
    for (String part : parts) {
      assertTrue(
          String.valueOf(thrown.getMessage()).contains(part),
          () -> thrown + " should mention " + part);
    }
  }

  /** One of several things done at the same time. */
  interface Racer<T> {
    T run(int index) throws Exception;
  }

  static <T> List<T> together(int count, Racer<T> racer) throws Exception {
    ExecutorService threads = Executors.newFixedThreadPool(count);
    CyclicBarrier start = new CyclicBarrier(count);
    try {
      List<Callable<T>> racers = new ArrayList<>();
      for (int i = 0; i < count; i++) {
        int index = i;
        racers.add(
            () -> {
              start.await();
              return racer.run(index);
            });
      }
      List<T> results = new ArrayList<>();
      for (Future<T> result : threads.invokeAll(racers)) {
        results.add(result.get());
      }
      return results;
    } finally {
      threads.shutdownNow();
    }
  }

  /** Starts another process's work on a thread of its own. */
  static Future<?> inBackground(FaultyBackend.Hook work) {
    FutureTask<Boolean> task =
        new FutureTask<>(
            () -> {
              work.run();
              return true;
            });
    Thread thread = new Thread(task);
    thread.setDaemon(true);
    thread.start();
    return task;
  }
}
