package dev.cairn.support;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.cairn.Checkpoint;
import dev.cairn.CheckpointNotFoundException;
import dev.cairn.CorruptCheckpointException;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.StoreScope;
import dev.cairn.internal.shared.Backends;
import dev.cairn.spi.Backend;
import dev.cairn.spi.BlobWriter;
import dev.cairn.spi.StoreUri;
import dev.cairn.spi.Transfers;
import dev.cairn.support.Wire.Break;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.PrintStream;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.UUID;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.function.Executable;

/** What every object-store backend must do when the network misbehaves below its SDK. */
@Timeout(value = 2, unit = TimeUnit.MINUTES)
public abstract class WireCases {
  /** Goes up in one request. */
  protected static final byte[] SMALL = noise(10_000);

  /** Goes up in three parts, and comes down in two ranges. */
  protected static final byte[] LARGE = noise(17 << 20);

  private final String prefix = UUID.randomUUID().toString();
  private final List<StorageManager> opened = new ArrayList<>();

  /** The proxy in front of the server. */
  protected Wire wire;

  /** Returns the server. */
  protected abstract Server server();

  /** Returns an error in the server's own format. */
  protected abstract Wire.Reply error(int status, String code);

  /** Returns whether a request uploads a small blob whose key holds this name. */
  protected abstract boolean isUploadOf(Wire.Request request, String name);

  /** Returns whether a request uploads a part. */
  protected abstract boolean isPart(Wire.Request request);

  /** Returns whether a request joins parts. */
  protected abstract boolean isCompletion(Wire.Request request);

  private static byte[] noise(int size) {
    byte[] bytes = new byte[size];
    new Random(size).nextBytes(bytes);
    return bytes;
  }

  @BeforeEach
  void connect() throws IOException {
    wire = new Wire(server().endpoint(), Duration.ZERO);
  }

  @AfterEach
  void disconnect() throws IOException {
    for (StorageManager storage : opened) {
      storage.close();
    }
    wire.close();
    assertEveryFaultFired();
  }

  /** A fault that matches no request leaves a test that passes on a healthy network. */
  private void assertEveryFaultFired() {
    assertEquals(List.of(), wire.unfired(), "faults that never fired");
  }

  /** Opens this test's root through the proxy, with more settings, each after an ampersand. */
  protected Backend backend(String settings) throws IOException {
    return Backends.open(StoreUri.parse(server().uri(prefix, wire.endpoint()) + settings));
  }

  /** Opens a manager as {@link #backend} does, which is closed after the test. */
  protected StorageManager open(String settings) throws IOException {
    opened.add(StorageManager.of(backend(settings)));
    return opened.get(opened.size() - 1);
  }

  /** Stores one file, checks that it comes back, and returns the id. */
  protected static String roundTrip(StorageManager storage, byte[] content) throws IOException {
    try (StoreScope scope = storage.storePath()) {
      scope.write("file", content).commit();
      assertArrayEquals(content, storage.checkpoint(scope.storageId()).readAllBytes("file"));
      return scope.storageId();
    }
  }

  /** Checks that the root holds no object and no part. */
  protected void assertNothingIsLeft() throws IOException {
    try (Backend backend = backend("")) {
      assertEquals(List.of(), backend.walk(""));
      assertEquals(List.of(), backend.pendingUploads());
    }
  }

  private static boolean isDownload(Wire.Request request) {
    return request.is("GET", "/files/file") && request.head().contains("\nrange:");
  }

  private static void assertExplains(Executable action, String... parts) {
    IOException failure = assertThrows(IOException.class, action);
    assertFalse(
        failure instanceof CorruptCheckpointException
            || failure instanceof CheckpointNotFoundException,
        failure::toString);
    String message = String.valueOf(failure.getMessage());
    assertTrue(
        message.lines().count() == 1 && Stream.of(parts).allMatch(message::contains), message);
  }

  @Test
  void aCommitWhoseReplyIsLostAndWhoseRetryGets412Succeeds() throws IOException {
    wire.inject(1, request -> isUploadOf(request, "manifest.json"), Break.LOSE_REPLY);
    wire.inject(1, request -> isUploadOf(request, "files/file"), Break.LOSE_REPLY);
    StorageManager storage = open("");
    roundTrip(storage, SMALL);
    assertTrue(wire.isSpent());
    assertEquals(1, storage.list().size());
  }

  @Test
  void aRefusalAfterALostReplyIsNotTakenForAFailedCommit() throws IOException {
    wire.inject(1, request -> isUploadOf(request, "manifest.json"), Break.LOSE_REPLY);
    wire.inject(
        Integer.MAX_VALUE,
        request -> isUploadOf(request, "manifest.json"),
        error(403, "AccessDenied"));
    StorageManager storage = open("");
    roundTrip(storage, SMALL);
    assertEveryFaultFired();
    assertEquals(1, storage.list().size());
  }

  @Test
  void throttlingAndCutConnectionsInAnUploadAreRetriedWithTheSameBytes() throws IOException {
    for (Wire.Fault fault :
        List.of(
            error(429, "SlowDown"), error(503, "SlowDown"), Break.CUT_REQUEST, Break.LOSE_REPLY)) {
      wire.inject(1, this::isPart, fault);
    }
    wire.inject(1, this::isCompletion, Break.LOSE_REPLY);
    StorageManager storage = open("");
    String id = roundTrip(storage, LARGE);
    wire.inject(1, request -> request.is("DELETE", "manifest.json"), error(503, "SlowDown"));
    storage.delete(id);
    assertTrue(wire.isSpent());
    assertNothingIsLeft();
  }

  @Test
  void aBrokenDownloadGoesOnWhereItStopped() throws IOException {
    StorageManager storage = open("");
    String id = roundTrip(storage, SMALL);
    wire.inject(2, WireCases::isDownload, Break.CUT_REPLY)
        .inject(1, WireCases::isDownload, error(503, "SlowDown"));
    wire.inject(1, request -> request.is("GET", "manifest.json"), Break.CUT_REPLY);
    assertArrayEquals(SMALL, storage.checkpoint(id).readAllBytes("file"));
    assertTrue(wire.isSpent());
    assertTrue(
        wire.requests().stream().anyMatch(head -> head.contains("range: bytes=7500-")),
        "asked only for the rest");
  }

  @Test
  void aDownloadThatAlwaysStallsEndsWithAnError() throws IOException {
    String id = roundTrip(open(""), SMALL);
    Checkpoint checkpoint = open("&timeout=1s&attempts=2").checkpoint(id);
    wire.inject(Integer.MAX_VALUE, WireCases::isDownload, Break.STALL_REPLY);
    assertExplains(checkpoint::verify, id + "/files/file", "timed out");
  }

  @Test
  void anUploadThatFailsForGoodIsAborted() throws IOException {
    AtomicInteger parts = new AtomicInteger();
    wire.inject(
        Integer.MAX_VALUE,
        request -> isPart(request) && parts.incrementAndGet() > 1,
        error(503, "SlowDown"));
    assertExplains(() -> roundTrip(open("&attempts=2"), LARGE), "file", "503");
    assertNothingIsLeft();
  }

  /** Opens a backend to which the store has answered. */
  protected Backend answered(String settings) throws IOException {
    Backend backend = backend(settings);
    opened.add(StorageManager.of(backend));
    backend.children("");
    return backend;
  }

  /** Writes one blob. */
  protected static void put(Backend backend, String key, byte[] content) throws IOException {
    try (BlobWriter writer = backend.write(key, content.length)) {
      writer.write(ByteBuffer.wrap(content));
      writer.finish(Transfers.crc32c(ByteBuffer.wrap(content)));
    }
  }

  /** Returns how many requests an action makes before it fails with this explanation. */
  protected int triesOf(Executable action, String... explanation) {
    int before = wire.requests().size();
    assertExplains(action, explanation);
    return wire.requests().size() - before;
  }

  private static List<Executable> everyKindOfRequest(Backend backend) {
    return List.of(
        () -> backend.children(""),
        () -> put(backend, "blob", SMALL),
        () -> backend.createIfAbsent("mark", SMALL),
        () -> backend.read("blob", 0, 1).read(ByteBuffer.allocate(1)),
        () -> backend.delete(List.of("blob")));
  }

  @Test
  void byDefaultNoCountEndsTheRetries() throws IOException {
    wire.inject(9, request -> isUploadOf(request, "files/file"), error(503, "SlowDown"));
    roundTrip(open(""), SMALL);
    assertTrue(wire.isSpent());
  }

  @Test
  void attemptsCountEveryRequestOnTheWire() throws IOException {
    Backend backend = answered("&attempts=3");
    wire.inject(Integer.MAX_VALUE, request -> true, error(503, "SlowDown"));
    for (Executable request : everyKindOfRequest(backend)) {
      assertEquals(3, triesOf(request, "503"));
    }
  }

  @Test
  void theTimeBelongsToTheOutageAndASuccessStartsItAfresh() throws IOException {
    Backend backend = answered("&retry_for=3s");
    wire.inject(Integer.MAX_VALUE, request -> true, error(503, "SlowDown"));
    assertExplains(() -> backend.walk(""), "503");
    for (Executable request : everyKindOfRequest(backend)) {
      assertEquals(2, triesOf(request, "503"));
    }
    wire.heal();
    backend.walk("");
    wire.inject(2, request -> true, error(503, "SlowDown"));
    assertEquals(List.of(), backend.walk(""));
  }

  @Test
  void aStoreThatHasNeverAnsweredDoesNotGetTheTime() throws IOException {
    StorageManager storage = open("&retry_for=1d");
    wire.close();
    assertExplains(Run.builder(storage, "job")::build, "no answer from " + wire.endpoint());
  }

  @Test
  void aFrozenStoreThatIsOverdueGetsOneShortTry() throws IOException {
    Backend backend = answered("&retry_for=100ms&timeout=1d");
    wire.inject(Integer.MAX_VALUE, request -> true, error(503, "SlowDown"));
    assertExplains(() -> backend.walk(""), "503");
    wire.freeze(request -> true);
    assertEquals(1, triesOf(() -> backend.read("blob", 0, 1), "blob", "timed out"));
    wire.heal();
    put(backend, "blob", SMALL);
  }

  @Test
  void aBodyThatTheServerNeverTakesTimesOut() throws IOException {
    Backend backend = answered("&retry_for=1s&timeout=2s&part_size=32MiB");
    wire.freeze(request -> true);
    assertEquals(
        2, triesOf(() -> put(backend, "blob", LARGE), "blob", "timed out, with no answer"));
  }

  @Test
  void oneKeyThatAlwaysFailsEndsWhileOthersWork() throws IOException {
    Backend backend = answered("&retry_for=1s");
    wire.inject(
        Integer.MAX_VALUE,
        request -> isUploadOf(request, "cursed") && listsNothing(backend),
        error(503, "SlowDown"));
    assertExplains(() -> put(backend, "cursed", SMALL), "cursed", "503");
  }

  private static boolean listsNothing(Backend backend) {
    try {
      return backend.children("").isEmpty();
    } catch (IOException e) {
      return false;
    }
  }

  @Test
  void aDownloadThatMakesNoProgressEndsWithTheTime() throws IOException {
    String id = roundTrip(open(""), SMALL);
    Checkpoint checkpoint = open("&timeout=1s&retry_for=1s").checkpoint(id);
    wire.inject(Integer.MAX_VALUE, WireCases::isDownload, Break.STALL_REPLY);
    assertEquals(2, triesOf(checkpoint::verify, id + "/files/file", "timed out"));
  }

  @Test
  void theServerRefusesBytesThatChangedOnTheWay() throws IOException {
    for (byte[] content : List.of(SMALL, LARGE)) {
      wire.heal();
      wire.inject(
          Integer.MAX_VALUE,
          request -> isUploadOf(request, "files/file") || isPart(request),
          Break.FLIP_BIT);
      assertExplains(() -> roundTrip(open("&attempts=1"), content), "Cannot write file");
      assertEveryFaultFired();
      assertNothingIsLeft();
    }
  }

  @Test
  void aBucketThatRefusesWritesFailsTheRunWhenItOpens() throws IOException {
    wire.inject(Integer.MAX_VALUE, request -> !request.is("GET", ""), error(403, "AccessDenied"));
    assertExplains(Run.builder(open(""), "job")::build, "job", "access was denied");
    assertEquals(
        1,
        wire.requests().stream().filter(head -> !head.startsWith("get")).count(),
        "a certain refusal is not repeated");
  }

  @Test
  void aListingThatIsRefusedIsNeverAFreshStart() throws IOException {
    try (Run run = Run.builder(open(""), "job").build()) {
      wire.inject(
          Integer.MAX_VALUE, request -> request.is("GET", "prefix="), error(403, "AccessDenied"));
      assertExplains(() -> run.resume(Checkpoint::metadata), "Cannot list", "access was denied");
    }
  }

  @Test
  void aMissingBucketAndADeadEndpointAreExplained() throws IOException {
    try (StorageManager missing =
        StorageManager.open(server().uri(prefix).replace("//" + Server.BUCKET, "//missing"))) {
      assertExplains(() -> missing.checkpoint("a"), " missing does not exist");
      assertExplains(missing::list, " missing does not exist");
      assertExplains(missing::storePath, " missing does not exist");
    }
    StorageManager dead = open("&attempts=2");
    wire.close();
    assertExplains(dead::list, "no answer from " + wire.endpoint());
  }

  @Test
  void aRootThatIsAPrefixOfAnotherIsKeptApart() throws IOException {
    try (StorageManager one = StorageManager.open(server().uri(prefix + "/run1"));
        StorageManager ten = StorageManager.open(server().uri(prefix + "/run10"))) {
      String kept = roundTrip(ten, SMALL);
      assertEquals(List.of(), one.list());
      assertFalse(one.delete(kept));
      one.delete(roundTrip(one, SMALL));
      ten.checkpoint(kept).verify();
    }
  }

  @Test
  void anUnknownOrBadSettingIsNamed() {
    for (String setting :
        List.of("partsize=1", "part_size=big", "concurrency=0", "retry_for=soon", "retry_for=2d")) {
      String message =
          String.valueOf(
              assertThrows(IllegalArgumentException.class, () -> open("&" + setting)).getMessage());
      assertTrue(
          message.contains("'" + setting.substring(0, setting.indexOf('=')) + "'")
              && !message.contains(S3Server.SECRET_KEY),
          message);
    }
  }

  /** Returns how many requests so far have read or written a file's bytes. */
  protected long transfers() {
    return wire.requests().stream()
        .filter(
            head ->
                head.matches(
                    "(?s)(get [^\\n]*/files/.*\\nrange:|.*\\ncontent-length: [0-9]{5}|post /upload[^\\n]*/files/).*"))
        .count();
  }

  /** Returns whether a request has the server copy an object. */
  protected abstract boolean isCopy(Wire.Request request);

  /** Stores a checkpoint that reuses another's file, and returns its id. */
  protected static String reuse(StorageManager storage, String source) throws IOException {
    try (StoreScope scope = storage.storePath()) {
      return scope.reuse(source, "file").commit().storageId();
    }
  }

  @Test
  void aReusedFileDoesNotPassThroughTheClient() throws IOException {
    StorageManager storage = open("");
    String first = reuse(storage, roundTrip(storage, LARGE));
    wire.inject(1, this::isCopy, error(503, "SlowDown")).inject(1, this::isCopy, Break.LOSE_REPLY);
    long before = transfers();

    String last = reuse(storage, reuse(storage, first));

    assertEquals(before, transfers());
    assertArrayEquals(LARGE, storage.checkpoint(last).readAllBytes("file"));
    assertTrue(transfers() > before);
  }

  @Test
  void aServerThatRefusesToCopyGetsTheBytes() throws IOException {
    wire.inject(1, this::isCopy, error(403, "AccessDenied"))
        .inject(1, this::isCopy, error(501, "NotImplemented"));
    StorageManager storage = open("&attempts=1");
    String last = reuse(storage, reuse(storage, roundTrip(storage, SMALL)));
    assertArrayEquals(SMALL, storage.checkpoint(last).readAllBytes("file"));
  }

  @Test
  void aServerThatNeverCopiesIsNamedOnceInTheLogAndByTheDiagnosis() throws IOException {
    wire.inject(Integer.MAX_VALUE, this::isCopy, error(403, "AccessDenied"));
    StorageManager storage = open("");
    ByteArrayOutputStream log = new ByteArrayOutputStream();
    PrintStream usual = System.err;
    System.setErr(new PrintStream(log, true, UTF_8));
    try {
      reuse(storage, reuse(storage, roundTrip(storage, SMALL)));
    } finally {
      System.setErr(usual);
    }
    String said = "does not copy on the server";
    assertEquals(1, log.toString(UTF_8).lines().filter(line -> line.contains(said)).count());
    assertTrue(
        storage.diagnose().stream()
            .anyMatch(each -> each.passed() && each.detail().contains(said)));
  }
}
