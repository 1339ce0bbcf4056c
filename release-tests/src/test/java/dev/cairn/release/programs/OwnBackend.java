package dev.cairn.release.programs;

import static java.nio.charset.StandardCharsets.UTF_8;

import dev.cairn.CheckpointPinnedException;
import dev.cairn.CorruptCheckpointException;
import dev.cairn.RestoreScope;
import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.StorageOptions;
import dev.cairn.StoreScope;
import dev.cairn.spi.Backend;
import dev.cairn.spi.BlobInfo;
import dev.cairn.spi.BlobWriter;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.Channels;
import java.nio.channels.ReadableByteChannel;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.time.Duration;
import java.time.Instant;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentSkipListMap;

/** A user's backend, with only the methods that 0.1.0 demands, and a program that uses it. */
public final class OwnBackend implements Backend {
  private final Map<String, byte[]> blobs = new ConcurrentSkipListMap<>();

  @Override
  public String location() {
    return "own://store";
  }

  @Override
  public BlobWriter write(String key, long size) {
    ByteArrayOutputStream content = new ByteArrayOutputStream();
    return new BlobWriter() {
      @Override
      public void write(ByteBuffer bytes) throws IOException {
        Channels.newChannel(content).write(bytes);
      }

      @Override
      public void finish(int crc32c) {
        blobs.put(key, content.toByteArray());
      }

      @Override
      public void close() {}
    };
  }

  @Override
  public boolean createIfAbsent(String key, byte[] content) {
    return blobs.putIfAbsent(key, content.clone()) == null;
  }

  @Override
  public ReadableByteChannel read(String key, long offset, long length) throws IOException {
    byte[] blob = blobs.get(key);
    if (blob == null) {
      throw new NoSuchFileException(key);
    }
    int start = (int) Math.min(offset, blob.length);
    return Channels.newChannel(
        new ByteArrayInputStream(blob, start, (int) Math.min(length, blob.length - start)));
  }

  @Override
  public List<String> children(String prefix) {
    return walk(prefix).stream()
        .map(blob -> blob.key().substring(prefix.length()).replaceFirst("/.*", "/"))
        .distinct()
        .toList();
  }

  @Override
  public List<BlobInfo> walk(String prefix) {
    return blobs.entrySet().stream()
        .filter(blob -> blob.getKey().startsWith(prefix))
        .map(blob -> new BlobInfo(blob.getKey(), blob.getValue().length, Instant.now()))
        .toList();
  }

  @Override
  public void delete(Collection<String> keys) {
    keys.forEach(blobs::remove);
  }

  @Override
  public void close() {}

  private static final class Manager extends StorageManager {
    Manager(Backend backend) throws IOException {
      super(backend, StorageOptions.defaults());
    }
  }

  public static void main(String[] args) throws IOException {
    OwnBackend backend = new OwnBackend();
    try (StorageManager storage = new Manager(backend)) {
      try (StoreScope scope = storage.storePath("first")) {
        Files.writeString(scope.path().resolve("staged"), "staged text");
        scope.write("streamed", new byte[] {1, 2, 3}).commit();
      }
      try (RestoreScope scope = storage.restorePath("first")) {
        System.out.println("restored " + Files.readString(scope.path().resolve("staged")));
      }
      storage.pin("first");
      try {
        storage.delete("first");
      } catch (CheckpointPinnedException e) {
        System.out.println("the pin held");
      }
      backend.blobs.put("first/files/streamed", new byte[] {1, 2, 4});
      try {
        storage.checkpoint("first").verify();
      } catch (CorruptCheckpointException e) {
        System.out.println("the damage was found");
      }
      storage.unpin("first");
      System.out.println("deleted " + storage.delete("first"));

      for (long step = 1; step <= 3; step++) {
        try (Run run = Run.builder(storage, "job").retain(RetentionPolicy.last(2)).build()) {
          System.out.println(
              "resumed "
                  + run.resume(found -> new String(found.readAllBytes("state"), UTF_8))
                      .orElse("nothing"));
          byte[] state = ("step " + step).getBytes(UTF_8);
          run.save(step, draft -> draft.write("state", state));
        }
      }
      storage.planCleanUp(Duration.ofDays(1)).apply();
      storage.list().forEach(kept -> System.out.println("kept " + kept.step().orElseThrow()));
    }
  }
}
