package dev.cairn;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.nio.ByteBuffer;
import java.nio.channels.Channels;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Random;
import java.util.stream.IntStream;
import java.util.zip.CRC32C;
import java.util.zip.CheckedInputStream;

/** Tries on a real store each thing that Cairn's guarantees rest on. */
final class Diagnosis {
  private static final int RACES = 5;
  private static final int RACERS = 6;
  private static final int LARGE_BYTES = 64 << 20;
  private static final byte[] SMALL = "0123456789".getBytes(UTF_8);

  private final Root root;
  private final String prefix = "_doctor/" + Root.newNonce() + "/";
  private final List<Finding> findings = new ArrayList<>();

  Diagnosis(Root root) {
    this.root = root;
  }

  List<Finding> run() {
    check("list", "resume cannot find checkpoints", this::list);
    if (check("write", "nothing can be saved", this::write)) {
      check("read", "nothing can be restored", this::read);
      check("listing after write", "resume may miss the newest checkpoint", this::listAfterWrite);
      check("one-winner create", "two writers may take the same id or run", this::race);
      check("throughput", "large files cannot be moved", this::throughput);
      check("abandoned uploads", "parts left by a kill stay billed", this::uploads);
      check("delete", "retention cannot free space", this::delete);
    }
    root.backend().caveats().forEach(caveat -> findings.add(new Finding("mount", false, caveat)));
    return List.copyOf(findings);
  }

  private boolean check(String name, String consequence, Attempt.Action<String> action) {
    Attempt<String> attempt = Attempt.of(action);
    String detail = attempt.value();
    findings.add(
        new Finding(
            name,
            detail != null,
            detail != null ? detail : attempt.reason() + "; so " + consequence));
    return detail != null;
  }

  private String list() throws IOException {
    return root.backend().children("").size() + " entries in the root";
  }

  private String write() throws IOException {
    expect(root.create(prefix + "small", SMALL), "a new name was reported as taken");
    return "checkpoints can be saved";
  }

  private String read() throws IOException {
    try (InputStream in = Channels.newInputStream(root.backend().read(prefix + "small", 2, 3))) {
      expect(
          Arrays.equals(in.readAllBytes(), Arrays.copyOfRange(SMALL, 2, 5)),
          "a range came back wrong");
    }
    expect(root.readSmall(prefix + "absent").isEmpty(), "an absent name had content");
    return "ranges come back as written, and absence is told from refusal";
  }

  private String listAfterWrite() throws IOException {
    for (int i = 0; i < RACES; i++) {
      root.create(prefix + "listed/" + i, SMALL);
      expect(
          root.backend().children(prefix + "listed/").size() == i + 1,
          "a listing missed a new name");
    }
    return "resume sees the newest checkpoint, and a stale writer sees its successor";
  }

  private String race() throws IOException {
    List<Integer> racers = IntStream.range(0, RACERS).boxed().toList();
    for (int race = 0; race < RACES; race++) {
      String key = prefix + "race-" + race;
      List<Boolean> won =
          root.workers().map(racers, racer -> root.create(key, new byte[] {racer.byteValue()}));
      int winners = Collections.frequency(won, true);
      expect(winners == 1, winners + " of " + RACERS + " racing creates won");
    }
    return "commits are exclusive and the newest writer wins (raced from this machine only)";
  }

  private String throughput() throws IOException {
    byte[] block = new byte[Scratch.SIZE];
    new Random(1).nextBytes(block);
    String id = Names.withoutSlash(prefix);
    long start = System.nanoTime();
    FileUpload upload = new FileUpload(root, id, "large", LARGE_BYTES, false).open();
    for (int written = 0; written < LARGE_BYTES; written += block.length) {
      upload.write(ByteBuffer.wrap(block));
    }
    upload.close();
    long written = System.nanoTime();
    StoredFile file = upload.result();
    root.workers()
        .forEach(
            IntStream.range(0, file.blockCount()).boxed().toList(),
            index -> {
              try (InputStream in =
                  new CheckedInputStream(
                      Channels.newInputStream(
                          root.backend()
                              .read(Layout.file(id, "large"), file.start(index), file.blockSize())),
                      new CRC32C())) {
                in.transferTo(OutputStream.nullOutputStream());
                expect(
                    (int) ((CheckedInputStream) in).getChecksum().getValue()
                        == file.checksum(index),
                    "a file came back changed");
              }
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
    return root.backend().pendingUploads().size() + " pending";
  }

  private String delete() throws IOException {
    root.deleteUnder(prefix);
    expect(root.keysUnder(prefix).isEmpty(), "deleted names are still listed");
    return "retention can free space";
  }

  private static void expect(boolean holds, String otherwise) throws IOException {
    if (!holds) {
      throw new IOException(otherwise);
    }
  }
}
