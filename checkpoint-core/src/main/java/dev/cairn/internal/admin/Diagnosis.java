package dev.cairn.internal.admin;

import static java.nio.charset.StandardCharsets.UTF_8;

import dev.cairn.internal.commit.FileReuse;
import dev.cairn.internal.commit.FileUpload;
import dev.cairn.internal.format.Layout;
import dev.cairn.internal.format.Names;
import dev.cairn.internal.format.StoredFile;
import dev.cairn.internal.io.PooledBuffer;
import dev.cairn.internal.shared.LocalFiles;
import dev.cairn.internal.store.DeletionLock;
import dev.cairn.internal.store.OpenStore;
import dev.cairn.internal.task.Io;
import dev.cairn.spi.CopySource;
import dev.cairn.spi.Transfers;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.nio.ByteBuffer;
import java.nio.channels.Channels;
import java.nio.channels.ReadableByteChannel;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Random;
import java.util.stream.IntStream;
import java.util.zip.CRC32C;
import java.util.zip.CheckedInputStream;

/** Tries on a real store each thing that Cairn's guarantees rest on. */
public final class Diagnosis {
  private static final int RACES = 5;
  private static final int RACERS = 6;
  private static final int LARGE_BYTES = 64 << 20;
  private static final byte[] SMALL = "0123456789".getBytes(UTF_8);

  private final OpenStore store;
  private final String prefix = "_doctor/" + Names.newNonce() + "/";
  private final List<Check> checks = new ArrayList<>();

  public Diagnosis(OpenStore store) {
    this.store = store;
  }

  public List<Check> run() {
    check("list", "resume cannot find checkpoints", this::list);
    if (check("write", "nothing can be saved", this::write)) {
      check("read", "nothing can be restored", this::read);
      // What the other checks write would stay in a store that deletes nothing.
      if (deletes(this::deleteFirst)) {
        check("listing after write", "resume may miss the newest checkpoint", this::listAfterWrite);
        check("one-winner create", "two writers may take the same id or run", this::race);
        check("throughput", "large files cannot be moved", this::throughput);
        check("abandoned uploads", "parts left by a kill stay billed", this::uploads);
        boolean copies = copies();
        if (deletes(this::deleteAll)) {
          checks.add(new Check("delete", true, "retention can free space"));
        }
        if (!copies) {
          checks.add(new Check("warning", true, "the store " + FileReuse.NO_COPIES));
        }
      }
      warnOfCosts();
    }
    store.backend().caveats().forEach(caveat -> checks.add(new Check("mount", false, caveat)));
    return List.copyOf(checks);
  }

  /**
   * A cost breaks no guarantee, and the right to read a bucket's settings is not needed otherwise.
   */
  private void warnOfCosts() {
    try {
      store.backend().hiddenCosts().forEach(cost -> checks.add(new Check("warning", true, cost)));
    } catch (IOException e) {
      checks.add(
          new Check(
              "warning",
              true,
              "cannot tell whether the store keeps what is deleted, as versioning does. "
                  + LocalFiles.reason(e)));
    }
  }

  private boolean check(String name, String consequence, Io.Call<String> action) {
    try {
      checks.add(new Check(name, true, action.call()));
      return true;
    } catch (IOException | RuntimeException e) {
      checks.add(new Check(name, false, LocalFiles.reason(e) + "; so " + consequence));
      return false;
    }
  }

  private String list() throws IOException {
    return store.backend().children("").size() + " entries in the root";
  }

  private String write() throws IOException {
    expect(store.blobs().create(prefix + "small", SMALL), "a new name was reported as taken");
    return "checkpoints can be saved";
  }

  private String read() throws IOException {
    try (InputStream in = Channels.newInputStream(store.backend().read(prefix + "small", 2, 3))) {
      expect(
          Arrays.equals(in.readAllBytes(), Arrays.copyOfRange(SMALL, 2, 5)),
          "a range came back wrong");
    }
    expect(store.blobs().readSmall(prefix + "absent").isEmpty(), "an absent name had content");
    return "ranges come back as written, and absence is told from refusal";
  }

  private String listAfterWrite() throws IOException {
    for (int i = 0; i < RACES; i++) {
      store.blobs().create(prefix + "listed/" + i, SMALL);
      expect(
          store.backend().children(prefix + "listed/").size() == i + 1,
          "a listing missed a new name");
    }
    return "resume sees the newest checkpoint, and a stale writer sees its successor";
  }

  private String race() throws IOException {
    List<Integer> racers = IntStream.range(0, RACERS).boxed().toList();
    for (int race = 0; race < RACES; race++) {
      String key = prefix + "race-" + race;
      List<Boolean> won =
          store
              .workers()
              .map(racers, racer -> store.blobs().create(key, new byte[] {racer.byteValue()}));
      int winners = Collections.frequency(won, true);
      expect(winners == 1, winners + " of " + RACERS + " racing creates won");
    }
    return "commits are exclusive and the newest writer wins (raced from this machine only)";
  }

  private String throughput() throws IOException {
    byte[] block = new byte[PooledBuffer.SIZE];
    new Random(1).nextBytes(block);
    String id = Names.withoutSlash(prefix);
    long start = System.nanoTime();
    FileUpload upload = new FileUpload(store, id, "large", LARGE_BYTES, false).open();
    for (int written = 0; written < LARGE_BYTES; written += block.length) {
      upload.write(ByteBuffer.wrap(block));
    }
    upload.close();
    long written = System.nanoTime();
    StoredFile file = upload.result();
    store
        .workers()
        .forEach(
            IntStream.range(0, file.blockCount()).boxed().toList(),
            index -> {
              ReadableByteChannel range =
                  store
                      .backend()
                      .read(Layout.file(id, "large"), file.start(index), file.blockSize());
              CRC32C crc = new CRC32C();
              try (InputStream in = new CheckedInputStream(Channels.newInputStream(range), crc)) {
                in.transferTo(OutputStream.nullOutputStream());
              }
              expect((int) crc.getValue() == file.checksum(index), "a file came back changed");
            });
    return "64 MiB written at "
        + rate(written - start)
        + ", and read back at "
        + rate(System.nanoTime() - written);
  }

  private static String rate(long nanos) {
    return Math.round((LARGE_BYTES >> 20) * 1e9 / nanos) + " MiB/s";
  }

  private String uploads() throws IOException {
    return store.backend().pendingUploads().size() + " pending";
  }

  /** A filesystem's links are among its caveats. */
  private boolean copies() {
    String key = prefix + "listed/0";
    CopySource source =
        new CopySource() {
          @Override
          public String key() {
            return key;
          }

          @Override
          public long size() {
            return SMALL.length;
          }

          @Override
          public int crc32c() {
            return Transfers.crc32c(ByteBuffer.wrap(SMALL));
          }

          @Override
          public void verify() {}
        };
    try {
      return store.backend().localPath(key).isPresent()
          || store.backend().copy(source, prefix + "copy");
    } catch (IOException e) {
      checks.add(new Check("copy", false, LocalFiles.reason(e) + "; so files cannot be reused"));
      return true;
    }
  }

  private boolean deletes(Io.Action deletion) {
    try {
      deletion.run();
      return true;
    } catch (IOException e) {
      checks.add(
          new Check("delete", false, DeletionLock.explain(e) + "; so retention cannot free space"));
      return false;
    }
  }

  private void deleteFirst() throws IOException {
    store.blobs().delete(prefix + "small");
  }

  private void deleteAll() throws IOException {
    store.blobs().deleteUnder(prefix);
    expect(store.blobs().keysUnder(prefix).isEmpty(), "deleted names are still listed");
  }

  private static void expect(boolean holds, String otherwise) throws IOException {
    if (!holds) {
      throw new IOException(otherwise);
    }
  }
}
