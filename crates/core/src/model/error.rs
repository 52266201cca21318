//! Why a request or a call failed.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::RefusalCause;
use super::lease::Seconds;

/// The kind of an error. Each variant has the name of the exception that a caller raises.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorClass {
    AdminRequired,
    AggregateMetadataNotFound,
    AggregateNameExists,
    AggregateNotFound,
    BadRequirementEmulatorThreadsPolicy,
    CannotResizeDisk,
    CPUThreadPolicyConfigurationInvalid,
    ComputeHostNotFound,
    ComputeServiceInUse,
    ComputeServiceUnavailable,
    DestinationHypervisorTooOld,
    FixedIpNotFound,
    Forbidden,
    ImageCPUPinningForbidden,
    ImageCPUThreadPolicyForbidden,
    ImageNUMATopologyAsymmetric,
    ImageNUMATopologyCPUDuplicates,
    ImageNUMATopologyCPUOutOfRange,
    ImageNUMATopologyCPUsUnassigned,
    ImageNUMATopologyForbidden,
    ImageNUMATopologyIncomplete,
    ImageNUMATopologyMemoryOutOfRange,
    ImagePCINUMAPolicyForbidden,
    InstanceExists,
    InstanceInvalidState,
    InstanceLimitExceeded,
    InstanceNotFound,
    InstanceNotReady,
    Invalid,
    InvalidAggregateAction,
    InvalidBlob,
    InvalidCPUAllocationPolicy,
    InvalidCPUThreadAllocationPolicy,
    InvalidEmulatorThreadsPolicy,
    InvalidHypervisorType,
    InvalidMixedInstanceDedicatedMask,
    InvalidNUMANodesNumber,
    InvalidPCINUMAAffinity,
    InvalidRequest,
    LeaseExists,
    LeaseLimitExceeded,
    LeaseNotFound,
    LeaseRefused,
    MarkerNotFound,
    MemoryPageSizeForbidden,
    MemoryPageSizeInvalid,
    MigrationError,
    NoSuchMethod,
    NoValidHost,
    NotFound,
    PciRequestAliasNotDefined,
    RealtimeConfigurationInvalid,
    RealtimeMaskNotFoundOrInvalid,
    RequiredMixedInstancePolicy,
    RequiredMixedOrRealtimeCPUMask,
    SchedulerHostFilterNotFound,
    UnableToMigrateToSelf,
    UnsupportedVersion,
    WillNotSchedule,
    ZoneCycle,
    ZoneHopLimit,
    ZoneUnavailable,
    /// The base class. It also stands for any class that a newer release has added.
    #[serde(other)]
    NovaException,
}

impl ErrorClass {
    /// Whether a host's report could overturn a refusal of this class.
    pub fn depends_on_hosts(self) -> bool {
        !self.is_invalid_request()
            && !matches!(self, Self::InstanceExists | Self::InstanceLimitExceeded | Self::LeaseExists)
    }

    /// Whether the request itself is at fault, or its flavor or its image.
    pub fn is_invalid_request(self) -> bool {
        use ErrorClass::*;
        matches!(
            self,
            InvalidRequest
                | BadRequirementEmulatorThreadsPolicy
                | CPUThreadPolicyConfigurationInvalid
                | ImageCPUPinningForbidden
                | ImageCPUThreadPolicyForbidden
                | ImageNUMATopologyAsymmetric
                | ImageNUMATopologyCPUDuplicates
                | ImageNUMATopologyCPUOutOfRange
                | ImageNUMATopologyCPUsUnassigned
                | ImageNUMATopologyForbidden
                | ImageNUMATopologyIncomplete
                | ImageNUMATopologyMemoryOutOfRange
                | ImagePCINUMAPolicyForbidden
                | Invalid
                | InvalidCPUAllocationPolicy
                | InvalidCPUThreadAllocationPolicy
                | InvalidEmulatorThreadsPolicy
                | InvalidMixedInstanceDedicatedMask
                | InvalidNUMANodesNumber
                | InvalidPCINUMAAffinity
                | MemoryPageSizeForbidden
                | MemoryPageSizeInvalid
                | PciRequestAliasNotDefined
                | RealtimeConfigurationInvalid
                | RealtimeMaskNotFoundOrInvalid
                | RequiredMixedInstancePolicy
                | RequiredMixedOrRealtimeCPUMask
        )
    }
}

impl fmt::Display for ErrorClass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// An error for a caller. Programs act on the class; the reason is for people.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ApiError {
    pub class: ErrorClass,
    pub reason: String,
    pub cause: RefusalCause,
    /// A later start at which a lease that was refused would fit.
    pub could_start_at: Option<Seconds>,
}

impl ApiError {
    pub fn new(class: ErrorClass, reason: impl Into<String>) -> Self {
        Self { class, reason: reason.into(), cause: RefusalCause::of_class(class), could_start_at: None }
    }

    pub fn with_cause(self, cause: RefusalCause) -> Self {
        Self { cause, ..self }
    }

    /// The cause to store or send beside the class; `None` if the class implies it.
    pub fn stated_cause(&self) -> Option<RefusalCause> {
        (self.cause != RefusalCause::of_class(self.class)).then_some(self.cause)
    }

    pub fn invalid(reason: impl Into<String>) -> Self {
        Self::new(ErrorClass::InvalidRequest, reason)
    }

    /// Another request holds room for the instance, and has neither cast it nor let it go.
    pub fn on_hold() -> Self {
        Self::new(ErrorClass::InstanceNotReady, "it is still being placed; try again")
    }

    /// Another project's instance gets this error too, so that its id gives nothing away.
    pub fn instance_not_found() -> Self {
        Self::new(ErrorClass::InstanceNotFound, "no host is known to have the instance")
    }
}
