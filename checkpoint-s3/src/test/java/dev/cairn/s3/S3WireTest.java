package dev.cairn.s3;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.cairn.StorageManager;
import dev.cairn.StoreScope;
import dev.cairn.spi.Backend;
import dev.cairn.spi.Retries;
import dev.cairn.spi.StoreUri;
import dev.cairn.spi.Transfers;
import dev.cairn.support.S3Server;
import dev.cairn.support.Server;
import dev.cairn.support.Wire;
import dev.cairn.support.WireCases;
import dev.cairn.testkit.Blobs;
import java.io.IOException;
import java.time.Duration;
import java.util.List;
import java.util.LongSummaryStatistics;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;
import software.amazon.awssdk.services.s3.S3Client;

@Tag("large")
class S3WireTest extends WireCases {
  private static S3Server server;

  @BeforeAll
  static void start() throws Exception {
    server = S3Server.s3proxy();
  }

  @AfterAll
  static void stop() throws IOException {
    server.close();
  }

  @Override
  protected Server server() {
    return server;
  }

  @Override
  protected Wire.Reply error(int status, String code) {
    return new Wire.Reply(
        status, "", "<Error><Code>" + code + "</Code><Message>Injected</Message></Error>");
  }

  @Override
  protected boolean isUploadOf(Wire.Request request, String name) {
    return request.is("PUT", name);
  }

  @Override
  protected boolean isPart(Wire.Request request) {
    return request.is("PUT", "partnumber=");
  }

  @Override
  protected boolean isCompletion(Wire.Request request) {
    return request.is("POST", "uploadid=");
  }

  @Test
  void aConflictOfConditionalWritesIsTriedAgain() throws IOException {
    wire.inject(
        2,
        request -> isUploadOf(request, "manifest.json"),
        error(409, "ConditionalRequestConflict"));
    roundTrip(open(""), SMALL);
    assertThat(wire.isSpent()).isTrue();
  }

  @Test
  void oneKeyThatFailsInsideASuccessfulBatchIsReported() throws IOException {
    StorageManager storage = open("");
    try (StoreScope scope = storage.storePath("a")) {
      scope.write("one", SMALL).write("two", SMALL).commit();
    }
    wire.inject(
        1,
        request -> request.is("POST", "?delete"),
        new Wire.Reply(
            200,
            "",
            "<DeleteResult><Error><Key>a/files/two</Key><Code>AccessDenied</Code><Message>Held</Message></Error></DeleteResult>"));
    assertThatThrownBy(() -> storage.delete("a"))
        .hasMessageContainingAll("a/files/two", "AccessDenied");
    assertThat(storage.delete("a")).isTrue();
    assertNothingIsLeft();
  }

  @Test
  void aStoreThatRejectsNewerChecksumsWorksWithTheSetting() throws IOException {
    wire.inject(
        Integer.MAX_VALUE,
        request -> request.head().matches("(?s).*\nx-amz-(sdk-checksum|checksum|trailer).*"),
        error(501, "NotImplemented"));
    assertThatThrownBy(open("")::storePath).hasMessageContaining("legacy_checksums=true");
    StorageManager legacy = open("&legacy_checksums=true");
    try (StoreScope scope = legacy.storePath("a")) {
      scope.write("small", SMALL).write("large", LARGE).commit();
    }
    legacy.checkpoint("a").verify();
    legacy.delete("a");
    assertNothingIsLeft();
    assertThat(wire.requests())
        .filteredOn(head -> head.contains("/files/") && head.startsWith("put"))
        .isNotEmpty()
        .allMatch(head -> head.contains("content-md5"));
  }

  @Test
  void everyUploadCarriesOurChecksumAndTheChosenClassAndKey() throws IOException {
    roundTrip(open(""), LARGE);
    assertThat(wire.requests())
        .filteredOn(head -> head.startsWith("put"))
        .hasSize(5)
        .allMatch(head -> head.contains("x-amz-checksum-crc32c"));
    // s3proxy has no KMS, so the proxy stands in for a server that has.
    wire.inject(
        Integer.MAX_VALUE,
        request -> request.head().contains("aws-kms-key-id: alias/ckpt"),
        new Wire.Reply(200, "", ""));
    try (Backend backend = backend("&storage_class=standard_ia&kms_key=alias/ckpt")) {
      Blobs.put(backend, "file", SMALL);
      backend.createIfAbsent("manifest", SMALL);
    }
    assertThat(wire.requests())
        .filteredOn(head -> head.contains("server-side-encryption: aws:kms"))
        .extracting(head -> head.contains("storage-class: standard_ia"))
        .containsExactly(true, false);
  }

  @Test
  void aWrongRegionAndWrongCredentialsAreExplained() throws IOException {
    assertThatThrownBy(
            StorageManager.open(server.uri("x").replace(S3Server.SECRET_KEY, "wrong-secret"))::list)
        .hasMessageContaining("credentials were rejected")
        .hasMessageNotContaining("wrong-secret");
    wire.inject(
        1,
        request -> true,
        new Wire.Reply(
            301, "x-amz-bucket-region: eu-west-1\r\n", error(301, "PermanentRedirect").body()));
    assertThatThrownBy(open("")::list)
        .hasMessageContainingAll("not in region us-east-1, but in eu-west-1", "AWS_REGION");
  }

  @Test
  void anUploadThatAKillAbandonedIsAbortedAfterTheGracePeriod() throws IOException {
    StorageManager storage = open("");
    wire.inject(
        Integer.MAX_VALUE,
        request -> isCompletion(request) || request.is("DELETE", "uploadid="),
        error(403, "AccessDenied"));
    assertThatThrownBy(() -> roundTrip(storage, LARGE)).isInstanceOf(IOException.class);
    wire.heal();
    assertThat(storage.planCleanUp(Duration.ofHours(1)).apply()).isEmpty();
    assertThat(storage.planCleanUp(Duration.ZERO).apply())
        .singleElement()
        .asString()
        .endsWith("/files/file");
    assertNothingIsLeft();
  }

  @Test
  void anotherToolsUploadIsLeftAloneEvenIfItsManifestCameFirst() throws IOException {
    StorageManager storage = StorageManager.open(server.uri("syncing"));
    try (storage;
        S3Client client = server.client()) {
      try (StoreScope scope = storage.storePath("a")) {
        scope.write("arrived", SMALL).write("coming", SMALL).commit();
      }
      client.deleteObject(delete -> delete.bucket(Server.BUCKET).key("syncing/a/files/coming"));
      for (String name : List.of("arrived", "coming")) {
        client.createMultipartUpload(
            upload -> upload.bucket(Server.BUCKET).key("syncing/a/files/" + name));
      }
      assertThat(storage.planCleanUp(Duration.ZERO).apply()).containsExactly("a/files/arrived");
    }
  }

  @Test
  void moreKeysThanOneRequestTakesAreDeletedInBatches() throws IOException {
    List<String> keys = IntStream.rangeClosed(0, 1_000).mapToObj(i -> "key-" + i).toList();
    try (Backend backend = backend("")) {
      for (int stored : List.of(0, 999, 1_000)) {
        Blobs.put(backend, keys.get(stored), SMALL);
      }
      backend.delete(keys);
    }
    assertThat(wire.requests()).filteredOn(head -> head.contains("?delete")).hasSize(2);
    assertNothingIsLeft();
  }

  @Test
  void anUploadInPartsAsksForTheChosenClassAndKey() throws IOException {
    wire.inject(1, request -> request.is("POST", "?uploads"), error(403, "AccessDenied"));
    try (Backend backend = backend("&storage_class=standard_ia&kms_key=alias/ckpt")) {
      assertThatThrownBy(() -> Blobs.put(backend, "file", LARGE)).isInstanceOf(IOException.class);
    }
    assertThat(wire.requests())
        .filteredOn(head -> head.contains("?uploads"))
        .singleElement()
        .asString()
        .contains("storage-class: standard_ia", "aws-kms-key-id: alias/ckpt");
  }

  @Test
  void theCallersClientIsUsedAndLeftOpen() throws IOException {
    try (S3Client client = server.client()) {
      try (StorageManager storage =
          S3StorageManager.builder(Server.BUCKET, "/own//client/").client(client).build()) {
        roundTrip(storage, LARGE);
      }
      assertThat(
              client
                  .listObjectsV2(list -> list.bucket(Server.BUCKET).prefix("own/client/"))
                  .contents())
          .hasSize(2);
      assertThatThrownBy(
              S3StorageManager.builder(Server.BUCKET, "").client(client).region("eu-west-1")::build)
          .hasMessageContaining("your own client");
    }
  }

  @ParameterizedTest
  @ValueSource(longs = {6L << 30, 200L << 30, 3L << 40})
  void hugeFilesFitTenThousandPartsWhetherOrNotTheirSizeIsKnown(long size) {
    try (Transfers transfers = new Transfers(5 << 20, 1, new Retries.Limits().start(false))) {
      for (long announced : List.of(size, -1L)) {
        LongSummaryStatistics parts =
            IntStream.rangeClosed(1, 10_000)
                .mapToLong(part -> transfers.partSize(announced, part))
                .summaryStatistics();
        assertThat(parts.getSum()).isGreaterThanOrEqualTo(size);
        assertThat(parts.getMin()).isGreaterThanOrEqualTo(5 << 20);
        assertThat(parts.getMax()).isLessThanOrEqualTo(5L << 30);
      }
    }
  }

  @Override
  protected boolean isCopy(Wire.Request request) {
    return request.is("PUT", "x-amz-copy-source:");
  }

  @Test
  void aLargeFileGoesInLargerPartsUnlessTheirSizeIsSet() throws IOException {
    put(answered("&concurrency=1"), "grown", LARGE);
    assertThat(wire.requests()).filteredOn(head -> head.contains("/grown?partnumber=")).hasSize(2);
    put(answered("&concurrency=1&part_size=8MiB"), "fixed", LARGE);
    assertThat(wire.requests()).filteredOn(head -> head.contains("/fixed?partnumber=")).hasSize(3);
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      value = {
        "AccessDenied | Access Denied | requester_pays=true",
        "AccessDenied | User: arn:aws:iam::1:user/a is not authorized to perform: kms:Decrypt | kms:Decrypt on the key",
        "RequestTimeTooSkewed | The difference is too large. | clock",
        "InvalidObjectState | Not valid for the storage class | restore-object",
        "AllAccessDisabled | All access has been disabled | (403 AllAccessDisabled"
      })
  void eachKindOfRefusalKeepsItsCause(String code, String message, String advice) {
    wire.inject(
        Integer.MAX_VALUE,
        request -> true,
        new Wire.Reply(
            403, "", "<Error><Code>" + code + "</Code><Message>" + message + "</Message></Error>"));
    assertThatThrownBy(() -> open("&attempts=1").checkpoint("a"))
        .hasMessageContainingAll(message, advice)
        .satisfies(
            e ->
                assertThat(e.getMessage().contains("s3:ListBucket"))
                    .isEqualTo(message.equals("Access Denied")));
  }

  @Test
  void aRequesterWhoPaysSaysSoEveryTime() throws IOException {
    // s3proxy refuses the header, so the proxy stands in for a bucket that needs it.
    wire.inject(
        Integer.MAX_VALUE,
        request -> request.head().contains("x-amz-request-payer: requester"),
        new Wire.Reply(200, "", "<Result/>"));
    wire.inject(1, request -> true, error(403, "AccessDenied"));
    assertThatThrownBy(open("")::list).hasMessageContaining("requester_pays=true");
    try (Backend backend = backend("&requester_pays=true")) {
      put(backend, "file", SMALL);
      assertThat(backend.children("")).isEmpty();
    }
  }

  @Test
  void aClassThatCannotBeResumedFromIsRefused() {
    assertThatThrownBy(() -> open("&storage_class=glacier")).hasMessageContaining("GLACIER_IR");
    assertThatThrownBy(() -> open("&storage_class=DEEP_ARCHIVE"))
        .hasMessageContaining("cannot resume");
  }

  @Test
  void aKeyThatFailsInPassingInsideABatchIsDeletedAgain() throws IOException {
    try (Backend backend = backend("")) {
      put(backend, "two", SMALL);
      String key = StoreUri.parse(backend.location()).path() + "/two";
      wire.inject(
          2,
          request -> request.is("POST", "?delete"),
          new Wire.Reply(
              200,
              "",
              "<DeleteResult><Error><Key>"
                  + key
                  + "</Key><Code>InternalError</Code></Error></DeleteResult>"));
      backend.delete(List.of("one", "two"));
    }
    assertNothingIsLeft();
  }

  @Test
  void anotherToolsUploadWithAKeyThatXmlCannotHoldIsPassedOver() throws IOException {
    wire.inject(
        1,
        request -> request.is("GET", "uploads") && request.is("GET", "encoding-type=url"),
        new Wire.Reply(
            200,
            "",
            "<ListMultipartUploadsResult><EncodingType>url</EncodingType><Upload><Key>other/%01</Key><UploadId>1</UploadId></Upload></ListMultipartUploadsResult>"));
    try (Backend backend = backend("")) {
      assertThat(backend.pendingUploads()).isEmpty();
    }
  }

  /** R2 takes no condition on the source of a part. */
  @Test
  void aLargeCopyNeedsNoConditionAndStillNoticesThatItsSourceWasReplaced() throws IOException {
    StorageManager storage = open("");
    String first;
    try (StorageManager direct =
            StorageManager.open(server.uri(storage.location().replaceAll(".*/", "")));
        StoreScope scope = direct.storePath()) {
      first = scope.write("file", new byte[129 << 20]).commit().storageId();
    }
    String second = reuse(storage, first);
    assertThat(wire.requests())
        .filteredOn(head -> head.contains("partnumber="))
        .hasSize(2)
        .allMatch(head -> head.contains("x-amz-copy-source:") && !head.contains("if-match"));
    storage.delete(first);

    AtomicInteger looks = new AtomicInteger();
    wire.inject(
        1,
        request -> request.is("HEAD", second + "/files/file") && looks.incrementAndGet() == 2,
        new Wire.Reply(200, "ETag: other\r\n", ""));
    String third = reuse(storage, second);
    assertThat(wire.requests())
        .anyMatch(head -> head.matches("(?s)delete [^\n]*" + third + "[^\n]*uploadid=.*"));
    storage.delete(second);
    storage.delete(third);
  }
}
