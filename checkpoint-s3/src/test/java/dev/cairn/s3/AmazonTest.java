package dev.cairn.s3;

import static org.assertj.core.api.Assertions.assertThat;

import dev.cairn.Finding;
import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.StoreScope;
import dev.cairn.support.Child;
import dev.cairn.support.S3Server;
import dev.cairn.support.Server;
import java.io.IOException;
import java.nio.file.Path;
import java.util.Queue;
import java.util.Random;
import java.util.concurrent.ConcurrentLinkedQueue;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import software.amazon.awssdk.auth.credentials.AwsBasicCredentials;
import software.amazon.awssdk.core.checksums.RequestChecksumCalculation;
import software.amazon.awssdk.core.interceptor.Context;
import software.amazon.awssdk.core.interceptor.ExecutionAttributes;
import software.amazon.awssdk.core.interceptor.ExecutionInterceptor;
import software.amazon.awssdk.http.SdkHttpMethod;
import software.amazon.awssdk.http.SdkHttpRequest;
import software.amazon.awssdk.regions.Region;
import software.amazon.awssdk.services.s3.S3Client;

/**
 * What Amazon offers beyond other servers. The client believes that it talks to Amazon, and reaches
 * MinIO.
 */
@Tag("external")
class AmazonTest {
  private static S3Server server;

  private final Queue<SdkHttpRequest> requests = new ConcurrentLinkedQueue<>();

  @BeforeAll
  static void start(@TempDir Path data) throws IOException {
    server = S3Server.minioBinary(data, Child.freePort());
  }

  @AfterAll
  static void stop() throws IOException {
    server.close();
  }

  private S3Client client() {
    ExecutionInterceptor toMinio =
        new ExecutionInterceptor() {
          @Override
          public SdkHttpRequest modifyHttpRequest(
              Context.ModifyHttpRequest call, ExecutionAttributes unused) {
            requests.add(call.httpRequest());
            return call.httpRequest().toBuilder()
                .protocol("http")
                .host("127.0.0.1")
                .port(server.endpoint().getPort())
                .build();
          }
        };
    return S3Client.builder()
        .region(Region.US_EAST_1)
        .forcePathStyle(true)
        .credentialsProvider(
            () -> AwsBasicCredentials.create(S3Server.ACCESS_KEY, S3Server.SECRET_KEY))
        .requestChecksumCalculation(RequestChecksumCalculation.WHEN_REQUIRED)
        .overrideConfiguration(calls -> calls.addExecutionInterceptor(toMinio))
        .build();
  }

  @Test
  void aFileThatWentUpInPartsIsReusedWithoutBeingReadBack() throws IOException {
    byte[] content = new byte[11 << 20];
    new Random(1).nextBytes(content);
    try (S3Client client = client();
        StorageManager storage =
            S3StorageManager.builder(Server.BUCKET, "parts")
                .client(client)
                .partSize(5 << 20)
                .build();
        StoreScope first = storage.storePath("a");
        StoreScope second = storage.storePath("b")) {
      first.write("base", content).commit();
      assertThat(requests)
          .anyMatch(request -> request.rawQueryParameters().containsKey("partNumber"));
      second.reuse("a", "base").commit();
      assertThat(requests)
          .noneMatch(
              request ->
                  request.method() == SdkHttpMethod.GET && request.encodedPath().endsWith("/base"));
      assertThat(storage.checkpoint("b").readAllBytes("base")).isEqualTo(content);
    }
  }

  @Test
  void objectLockRefusesNoDeletionAndIsNamedAsACost() throws IOException {
    try (S3Client client = client()) {
      client.createBucket(create -> create.bucket("locked").objectLockEnabledForBucket(true));
      client.putObjectLockConfiguration(
          put ->
              put.bucket("locked")
                  .objectLockConfiguration(
                      lock ->
                          lock.objectLockEnabled("Enabled")
                              .rule(
                                  rule ->
                                      rule.defaultRetention(
                                          keep -> keep.mode("GOVERNANCE").days(1)))));
      try (StorageManager storage =
              S3StorageManager.builder("locked", "exp").client(client).build();
          Run run = Run.builder(storage, "job").retain(RetentionPolicy.last(1)).build()) {
        for (int step = 0; step < 3; step++) {
          run.save(step, draft -> draft.write("state", new byte[1]));
        }
        assertThat(storage.list()).hasSize(1);
        assertThat(storage.diagnose())
            .allMatch(Finding::passed)
            .asString()
            .contains("has versioning", "Object Lock");
      }
    }
  }
}
